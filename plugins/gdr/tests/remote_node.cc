#include "plugins/gdr/tests/remote_node.h"

#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <sstream>
#include <string_view>
#include <thread>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"

namespace weft::plugin::gdr {
namespace {

// Each end sends its endpoint, its twin messages, and then this.
constexpr std::string_view kConnected = "connected";

void Send(int socket, std::string_view message) {
  PCHECK(send(socket, message.data(), message.size(), MSG_NOSIGNAL) == message.size());
}

// Empty once the other end has gone.
std::string Receive(int socket) {
  char bytes[4096];
  const ssize_t size = recv(socket, bytes, sizeof bytes, 0);
  return {bytes, size > 0 ? static_cast<size_t>(size) : 0};
}

absl::Status ConnectOver(int socket, Node& node) {
  if (!node.status().ok()) return node.status();
  Send(socket, node.transport().endpoint());
  const Outcome connected =
      node.Connect(Receive(socket), [socket](std::string_view message) { Send(socket, message); });
  const std::jthread relay([&] {
    for (std::string message; !(message = Receive(socket)).empty() && message != kConnected;) {
      node.mailbox()(message);
    }
  });
  absl::Status status = connected.Wait();
  Send(socket, kConnected);
  return status;
}

}  // namespace

RemoteNode::RemoteNode() {
  int sockets[2];
  PCHECK(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets) == 0);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, sockets[1], STDIN_FILENO);
  char program[] = "plugins/gdr/tests/remote_node_main";
  char* arguments[] = {program, nullptr};
  CHECK_EQ(posix_spawn(&pid_, program, &actions, nullptr, arguments, environ), 0);
  posix_spawn_file_actions_destroy(&actions);
  close(sockets[1]);
  socket_ = sockets[0];
}

RemoteNode::~RemoteNode() {
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
  close(socket_);
}

absl::Status RemoteNode::Connect(Node& node) { return ConnectOver(socket_, node); }

std::vector<std::string> RemoteNode::Offer(TransferId first, int count, uint64_t size,
                                           bool in_arena) {
  Send(socket_, absl::StrCat(first, " ", count, " ", size, " ", in_arena));
  std::vector<std::string> options(count);
  for (std::string& each : options) each = Receive(socket_);
  return options;
}

void RemoteNode::Signal(int signal) {
  PCHECK(kill(pid_, signal) == 0);
  if (signal == SIGSTOP) waitpid(pid_, nullptr, WUNTRACED);
}

void RemoteNode::Serve() {
  Node node({{"card", "rxe1"}});
  CHECK_OK(ConnectOver(STDIN_FILENO, node));
  TransferId first = 0;
  uint64_t count = 0, size = 0;
  bool in_arena = false;
  while (std::istringstream(Receive(STDIN_FILENO)) >> first >> count >> size >> in_arena) {
    const TensorView source = in_arena ? node.InArena(size) : node.OnHeap(size);
    Fill(source, first);
    for (TransferId id = first; id < first + count; ++id) {
      Send(STDIN_FILENO, node.Offer(id, source).options());
    }
  }
}

}  // namespace weft::plugin::gdr
