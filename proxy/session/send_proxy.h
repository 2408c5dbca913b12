/* Sends a PROXY protocol header to the backend. */
#pragma once

#include "session/session.h"

/* Puts the PROXY header that the chosen pool wants, if any, at the front of `queue`. False if
 * that ended the session. */
bool send_proxy_header(struct session *session, struct bytes *queue);
