/* A stream of messages, through the channel. What is accepted can be written, and read again. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "fuzz.h"
#include "membership/member.h"
#include "takeover/channel.h"
#include "takeover/counts.h"
#include "takeover/messages.h"

#define LONGEST_STREAM (64 * KIB) /* fits in a socket */

struct messages {
    struct binding_message binding;
    struct pool_message pool;
    struct backend_message backend;
    struct listener_message listener;
    struct session_message session;
    struct packed_session packed;
    struct counts_message counts;
    struct fast_path_message fast_path;
    struct fast_device fast_device;
};

static void visit(unsigned type, struct fields *fields, struct messages *all)
{
    all->session.session = &all->packed;
    if (type == MESSAGE_BINDING)
        message_binding(fields, &all->binding);
    else if (type == MESSAGE_POOL)
        message_pool(fields, &all->pool);
    else if (type == MESSAGE_BACKEND)
        message_backend(fields, &all->backend);
    else if (type == MESSAGE_LISTENER)
        message_listener(fields, &all->listener);
    else if (type == MESSAGE_SESSION)
        message_session(fields, &all->session);
    else if (type == MESSAGE_FAST_PATH)
        message_fast_path(fields, &all->fast_path);
    else if (type == MESSAGE_FAST_DEVICE)
        message_fast_device(fields, &all->fast_device);
    else
        message_counts(fields, &all->counts);
}

static void clear(struct messages *all)
{
    void *owned[] = {all->binding.listener,
                     all->binding.fds.storage,
                     all->pool.name,
                     all->backend.name,
                     all->listener.name,
                     all->packed.server_name,
                     all->packed.setup.tlvs.storage,
                     all->packed.unsent[CLIENT].storage,
                     all->packed.unsent[BACKEND].storage,
                     all->packed.bridges[CLIENT].undecoded.storage,
                     all->packed.bridges[CLIENT].facts.storage,
                     all->packed.bridges[BACKEND].undecoded.storage,
                     all->packed.bridges[BACKEND].facts.storage,
                     all->counts.text};

    for (size_t index = 0; index < ARRAY_SIZE(owned); index++)
        free(owned[index]);
    member_free_texts(&all->backend.member);
}

/* Returns what it has read as it would be written, or nothing if it is refused. */
static struct fields copy(unsigned type, struct fields *input)
{
    struct messages all = {0};
    struct fields output = {0};
    struct counters counters = {0};

    visit(type, input, &all);
    if (!input->has_failed)
        visit(type, &output, &all);
    if (all.counts.text)
        counts_parse(&(struct counts){.counters = &counters}, all.counts.text);
    clear(&all);
    return output;
}

static void check(unsigned type, struct fields *fields)
{
    struct fields first = copy(type, fields);

    if (first.length > 0) {
        bool is_read = fields_read(fields, first.output, first.length);
        struct fields second = copy(type, fields);

        assert(is_read && second.length == first.length &&
               memcmp(first.output, second.output, first.length) == 0);
        free(second.output);
    }
    free(first.output);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t length)
{
    struct fields fields;
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) < 0 ||
        write(ends[1], data, MIN(length, LONGEST_STREAM)) < 0 || close(ends[1]) < 0)
        abort();
    struct channel channel = {.fd = ends[0]};
    for (unsigned type; (type = channel_receive(&channel, &fields));)
        check(type, &fields);
    channel_close(&channel);
    close(ends[0]);
    return 0;
}
