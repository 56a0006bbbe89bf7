#include "plugins/gdr/tests/remote_node.h"

int main() { weft::plugin::gdr::RemoteNode::Serve(); }
