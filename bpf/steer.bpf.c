/*
 * Chooses the worker for a new connection, or for one queued on a listener that is closing: the
 * less loaded of two random workers that are not stalled. The choice is made at the SYN, on loads
 * that lag, so always taking the least loaded would send it a whole burst. A worker pinned to the
 * CPU that got the SYN wins unless it has clearly more, since the connection's packets will arrive
 * there.
 *
 * Loading takes milliseconds, so one copy serves many reuseport groups.
 *
 * It must load with CAP_BPF alone. The verifier then follows speculative paths too, so it allows no
 * pointer arithmetic and, in Linux 6.1, no loop that is not unrolled.
 */
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#include "steer.h"

/* With this many stalled workers in a row, the kernel's hash decides. */
#define LONGEST_SEARCH 16
#define HOME_ADVANTAGE 8 /* it may have an eighth more sessions */
#define FAMILY_IPV4 2
#define FAMILY_IPV6 10

const volatile __u32 worker_count = 1;

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __type(key, __u32);
    __type(value, struct steer_load);
} loads SEC(".maps");

/* By group: where its sockets begin in `sockets`. */
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, struct steer_group);
    __type(value, __u32);
} groups SEC(".maps");

/* For each group, one socket a worker. */
struct {
    __uint(type, BPF_MAP_TYPE_REUSEPORT_SOCKARRAY);
    __type(key, __u32);
    __type(value, __u64);
} sockets SEC(".maps");

/* By CPU: the worker that is pinned to it. */
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __type(key, __u32);
    __type(value, __u32);
} homes SEC(".maps");

static __always_inline struct steer_load *load_if_live(__u32 *worker, __u64 now)
{
    struct steer_load *load = bpf_map_lookup_elem(&loads, worker);

    return load && load->alive_until_ns > now ? load : NULL;
}

/* Moves `worker` on to the first live one from there, and returns its load. */
static __always_inline struct steer_load *find_live(__u32 *worker, __u64 now)
{
#pragma unroll
    for (int step = 0; step < LONGEST_SEARCH; step++) {
        *worker %= worker_count;
        struct steer_load *load = load_if_live(worker, now);

        if (load)
            return load;
        ++*worker;
    }
    return NULL;
}

/* Volatile, since the verifier accepts only the plain load of each field. */
static __always_inline __u32 *find_first_slot(const volatile struct bpf_sock *listener)
{
    struct steer_group group = {
        .family = listener->family, .port = listener->src_port, .device = listener->bound_dev_if};

    if (group.family == FAMILY_IPV6) {
        group.ip[0] = listener->src_ip6[0];
        group.ip[1] = listener->src_ip6[1];
        group.ip[2] = listener->src_ip6[2];
        group.ip[3] = listener->src_ip6[3];
    }
    if (group.family == FAMILY_IPV4)
        group.ip[0] = listener->src_ip4;
    return bpf_map_lookup_elem(&groups, &group);
}

SEC("sk_reuseport/migrate")
int steer(struct sk_reuseport_md *context)
{
    __u32 *first_slot = find_first_slot(context->sk);
    __u64 now = bpf_ktime_get_ns();
    __u32 chosen = bpf_get_prandom_u32();
    struct steer_load *load = find_live(&chosen, now);

    /* Passing without a selection leaves the choice to the kernel's hash. */
    if (!first_slot || !load)
        return SK_PASS;
    if (worker_count > 1) {
        __u32 rival = chosen + 1 + bpf_get_prandom_u32() % (worker_count - 1);
        struct steer_load *rival_load = find_live(&rival, now);

        if (rival_load && rival_load->sessions < load->sessions) {
            chosen = rival;
            load = rival_load;
        }
    }
    __u32 cpu = bpf_get_smp_processor_id();
    __u32 *home = bpf_map_lookup_elem(&homes, &cpu);
    struct steer_load *home_load = home ? load_if_live(home, now) : NULL;
    if (home && home_load &&
        home_load->sessions <= load->sessions + load->sessions / HOME_ADVANTAGE) {
        chosen = *home;
        load = home_load;
    }
    __u32 slot = *first_slot + chosen;
    if (bpf_sk_select_reuseport(context, &sockets, &slot, 0) == 0)
        __sync_fetch_and_add(&load->sessions, 1);
    return SK_PASS;
}
