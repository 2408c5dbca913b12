/* Each key has two fields, newest first: when it was made, and its secret. */
#include "takeover/tickets.h"

#include <string.h>

#include "base/clock.h"
#include "tls/tickets.h"

static void write_or_read(struct fields *fields, struct ticket_key keys[TICKET_KEY_COUNT])
{
    for (unsigned index = 0; index < TICKET_KEY_COUNT; index++) {
        struct ticket_key *key = &keys[index];

        key->created_at =
            (int64_t)fields_number(fields, 1 + 2 * index, (uint64_t)key->created_at, NEVER);
        struct field secret =
            fields_bytes(fields, 2 + 2 * index, &key->secret, sizeof(key->secret));
        if (fields->is_reading && secret.number == sizeof(key->secret))
            memcpy(&key->secret, secret.data, sizeof(key->secret));
        else if (fields->is_reading)
            key->created_at = 0;
    }
}

void takeover_send_ticket_keys(struct channel *channel)
{
    struct ticket_key keys[TICKET_KEY_COUNT];

    tickets_get_keys(keys);
    if (keys[0].created_at) {
        write_or_read(channel_begin(channel, MESSAGE_TICKET_KEYS), keys);
        channel_end(channel);
    }
    explicit_bzero(keys, sizeof(keys));
}

void takeover_receive_ticket_keys(struct fields *fields)
{
    struct ticket_key keys[TICKET_KEY_COUNT] = {0};

    write_or_read(fields, keys);
    tickets_set_keys(keys);
    explicit_bzero(keys, sizeof(keys));
}
