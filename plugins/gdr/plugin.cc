#include "core/transport/sdk/export.h"
#include "plugins/gdr/gdr_transport.h"

WEFT_EXPORT_TRANSPORT("gdr", 60, weft::plugin::gdr::CreateTransport);
