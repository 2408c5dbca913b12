/* MESSAGE_TICKET_KEYS, by which TLS clients resume with the new process. */
#pragma once

#include "takeover/channel.h"

/* Sends the keys, if this process has any. */
void takeover_send_ticket_keys(struct channel *channel);
/* Makes those of the message this process's. */
void takeover_receive_ticket_keys(struct fields *fields);
