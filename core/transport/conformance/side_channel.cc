#include "core/transport/conformance/side_channel.h"

#include <utility>

#include "core/transport/conformance/messages.h"

namespace weft::conformance {

SideChannel::SideChannel(int socket) : socket_(socket), reader_(&SideChannel::Read, this) {}

SideChannel::~SideChannel() {
  writer_.Stop();
  WriteMessage(socket_, {"end"});
  reader_.join();
}

void SideChannel::Send(std::string topic, std::string bytes) {
  writer_.Add([this, message = Message{std::move(topic), std::move(bytes)}] {
    WriteMessage(socket_, message);
  });
}

std::optional<std::string> SideChannel::Receive(const std::string& topic,
                                                std::chrono::milliseconds limit) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, limit, [&] { return inbox_.contains(topic); });
  if (!inbox_.contains(topic)) return std::nullopt;
  return std::move(inbox_.extract(inbox_.lower_bound(topic)).mapped());
}

void SideChannel::Handle(const std::string& topic, Handler handler) {
  const std::lock_guard lock(mutex_);
  handlers_[topic] = std::move(handler);
}

bool SideChannel::other_has_ended() const {
  const std::lock_guard lock(mutex_);
  return other_has_ended_;
}

void SideChannel::Read() {
  while (true) {
    absl::StatusOr<Message> message = ReadMessage(socket_);
    std::unique_lock lock(mutex_);
    if (!message.ok() || message->size() != 2) {
      other_has_ended_ = true;
      return;
    }
    if (const auto handler = handlers_.find(message->front()); handler != handlers_.end()) {
      lock.unlock();
      handler->second(std::move(message->back()));
    } else {
      inbox_.emplace(std::move(message->front()), std::move(message->back()));
      changed_.notify_all();
    }
  }
}

}  // namespace weft::conformance
