/* The fields of MESSAGE_BAN. Each keeps its number and its meaning for ever. */
#include "takeover/bans.h"

#include "base/clock.h"

/* Writes or reads the message. */
static void message_ban(struct fields *fields, struct ban *ban)
{
    struct field ip = fields_bytes(fields, 1, ban->prefix.ip, peer_ip_size(ban->prefix.kind));

    if (ip.number != 4 && ip.number != 16) {
        fields->has_failed = true;
        return;
    }
    struct peer start = peer_from_ip(ip.number == 4 ? PEER_IPV4 : PEER_IPV6, ip.data, 0);
    ban->prefix = prefix_around(&start, (uint8_t)fields_number(fields, 2, ban->prefix.length,
                                                               8 * peer_ip_size(start.kind)));
    ban->since = (int64_t)fields_number(fields, 3, (uint64_t)ban->since, NEVER);
    ban->until = (int64_t)fields_number(fields, 4, (uint64_t)ban->until, NEVER);
}

void takeover_send_bans(struct channel *channel, const struct bans *bans)
{
    int64_t now = clock_now();
    struct ban ban = {0};

    for (const struct ban *next; (next = bans_after(bans, &ban.prefix, now));) {
        ban = *next;
        message_ban(channel_begin(channel, MESSAGE_BAN), &ban);
        channel_end(channel);
    }
}

/* Bans that run out meanwhile are left in, since each removal is a pass over all of them. */
bool takeover_receive_ban(struct fields *fields, struct bans *bans)
{
    struct ban ban = {0};

    message_ban(fields, &ban);
    return !fields->has_failed && bans_add(bans, &ban, 0) == 0;
}
