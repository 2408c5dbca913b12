#include "base/close_reason.h"

/* clang-format off */
const struct close_reason_info close_reasons[CLOSE_REASON_COUNT] = {
    [CLOSE_CLIENT_CLOSED]      = {"client_closed", true, "both sides finished, the client first"},
    [CLOSE_BACKEND_CLOSED]     = {"backend_closed", true, "both sides finished, the backend first"},
    [CLOSE_CLIENT_RESET]       = {"client_reset", false, "the client reset the connection"},
    [CLOSE_BACKEND_RESET]      = {"backend_reset", false, "the backend reset the connection"},
    [CLOSE_CLIENT_VANISHED]    = {"client_vanished", false, "the client stopped answering"},
    [CLOSE_BACKEND_VANISHED]   = {"backend_vanished", false, "the backend stopped answering"},
    [CLOSE_IDLE_TIMEOUT]       = {"idle_timeout", false, "no bytes moved in either direction"},
    [CLOSE_HALF_CLOSE_TIMEOUT] = {"half_close_timeout", false,
                                  "one side finished, and then no bytes moved"},
    [CLOSE_CONNECT_FAILED]     = {"connect_failed", false, "the last connect attempt failed"},
    [CLOSE_CONNECT_TIMEOUT]    = {"connect_timeout", false, "the last connect attempt got no answer"},
    [CLOSE_NO_BACKEND]         = {"no_backend", false, "no backend was up"},
    [CLOSE_OUT_OF_RESOURCES]   = {"out_of_resources", false,
                                  "millrace ran out of descriptors, ports or memory"},
    [CLOSE_SHUTDOWN]           = {"shutdown", false, "it was still open when the drain ended"},
};
/* clang-format on */
