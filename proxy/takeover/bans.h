/* The operator's bans, as the takeover carries them: one MESSAGE_BAN for each. */
#pragma once

#include "routing/bans.h"
#include "takeover/channel.h"

/* Sends the bans that are in force. */
void takeover_send_bans(struct channel *channel, const struct bans *bans);
/* Adds the ban of one message. False if that is malformed, or if out of memory. */
bool takeover_receive_ban(struct fields *fields, struct bans *bans);
