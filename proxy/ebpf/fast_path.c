/*
 * The pairs and the buckets are arrays that this process maps, so arming a session and reading its
 * counts take no system call. A program may still be reading a pair that has just left its buckets,
 * so a pair is used again only after a rest.
 */
#include "ebpf/fast_path.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <linux/if_ether.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <netpacket/packet.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/array.h"
#include "base/clock.h"
#include "base/util.h"
#include "ebpf/messages.h"
#include "proto/packet.h"

#ifdef __clang_analyzer__ /* which assumes that a library's function frees nothing */
#include <bpf/libbpf.h>
__attribute__((ownership_takes(malloc, 1))) void
bpf_object__destroy_skeleton(struct bpf_object_skeleton *s);
#endif
#include <fast_path.skel.h>

#define TCX_INGRESS 46 /* BPF_TCX_INGRESS, and after it BPF_TCX_EGRESS, which old headers lack */
#define LINGER_MS 5000 /* enough for a FIN to be repeated four times */
#define REST_MS 100
/* A process uses one half of the rings, so that its successor can set up the other meanwhile. */
#define RINGS_PER_PROCESS 1024
#define EVENT_SIZE 16 /* in a ring, with its header */

_Static_assert(FAST_PAIR_MEMORY <= 512, "the manual promises this");
_Static_assert(2 * FAST_MOST_PAIRS < FAST_LEG_MASK, "a bucket's entry can name any leg");

/* One worker's ring. */
struct event_ring {
    int fd;
    struct ring_buffer *reader;
    void (*handle)(void *context, uint32_t number);
    void *context;
};

struct fast_path {
    struct fast_holdings holdings;
    struct fast_path_bpf *programs;
    struct fast_pair *pairs;
    struct fast_bucket *buckets;

    pthread_mutex_t lock; /* for the buckets, and for the three members below */
    uint32_t *free_pairs; /* a stack */
    uint32_t free_count;
    uint32_t pairs_touched; /* all pairs from this number on are unused */

    unsigned ring_count;
    struct event_ring rings[];
};

static void close_device(const struct fast_device *device)
{
    for (size_t direction = 0; direction < ARRAY_SIZE(device->links); direction++)
        if (device->links[direction] >= 0)
            close(device->links[direction]);
}

void fast_holdings_close(struct fast_holdings *holdings)
{
    for (size_t map = 0; holdings->capacity > 0 && map < FAST_MAP_COUNT; map++)
        if (holdings->maps[map] >= 0)
            close(holdings->maps[map]);
    for (size_t index = 0; index < holdings->device_count; index++)
        close_device(&holdings->devices[index]);
    free(holdings->devices);
    *holdings = (struct fast_holdings){0};
}

/* Devices. */

static int program_for(const struct fast_path *path, const struct fast_device *device,
                       size_t direction)
{
    const struct fast_path_bpf *programs = path->programs;
    const struct bpf_program *const all[2][2] = {
        {programs->progs.receive_ethernet, programs->progs.transmit_ethernet},
        {programs->progs.receive_bare, programs->progs.transmit_bare}};

    return bpf_program__fd(all[device->is_bare][direction]);
}

/* After any programs that are there already, so that those still decide first. */
static int attach(struct fast_path *path, unsigned ifindex, bool is_bare)
{
    struct fast_holdings *holdings = &path->holdings;
    struct fast_device device = {ifindex, is_bare, {-1, -1}};
    struct fast_device *devices =
        array_grow(holdings->devices, holdings->device_count, sizeof(device));

    if (!devices)
        return -ENOMEM;
    holdings->devices = devices;
    for (size_t direction = 0; direction < ARRAY_SIZE(device.links); direction++) {
        device.links[direction] =
            bpf_link_create(program_for(path, &device, direction), (int)ifindex,
                            (enum bpf_attach_type)(TCX_INGRESS + direction), NULL);
        if (device.links[direction] < 0) {
            close_device(&device);
            return device.links[direction] == -ENODEV ? 0 : device.links[direction];
        }
    }
    devices[holdings->device_count++] = device;
    return 0;
}

/* The kernel takes a link off a device that goes, and another may come with the same index. */
static void forget_detached(struct fast_holdings *holdings)
{
    for (size_t index = holdings->device_count; index-- > 0;) {
        struct bpf_link_info info = {0};

        /* A tcx link's ifindex lies where an XDP link's does. */
        if (bpf_obj_get_info_by_fd(holdings->devices[index].links[0], &info,
                                   &(__u32){sizeof(info)}) ||
            info.xdp.ifindex == holdings->devices[index].ifindex)
            continue;
        close_device(&holdings->devices[index]);
        holdings->devices[index] = holdings->devices[--holdings->device_count];
    }
}

static bool is_attached(const struct fast_holdings *holdings, unsigned ifindex)
{
    for (size_t index = 0; index < holdings->device_count; index++)
        if (holdings->devices[index].ifindex == ifindex)
            return true;
    return false;
}

int fast_path_follow_devices(struct fast_path *path)
{
    struct ifaddrs *devices;
    int first_error = 0;

    if (getifaddrs(&devices) < 0)
        return -errno;
    forget_detached(&path->holdings);
    for (const struct ifaddrs *next = devices; next; next = next->ifa_next) {
        const struct sockaddr_ll *link = (const void *)next->ifa_addr;
        /* A device without a hardware address is listed without any. */
        bool is_bare = !link;
        bool has_ethernet =
            link && link->sll_family == AF_PACKET &&
            (link->sll_hatype == ARPHRD_ETHER || link->sll_hatype == ARPHRD_LOOPBACK);
        unsigned ifindex = is_bare ? if_nametoindex(next->ifa_name) : 0;

        if (has_ethernet)
            ifindex = (unsigned)link->sll_ifindex;
        if (next->ifa_flags & IFF_LOOPBACK && !(next->ifa_flags & IFF_UP))
            first_error = first_error ?: -ENETDOWN; /* the workers' packets go by it */
        if (ifindex && !is_attached(&path->holdings, ifindex)) {
            int error = attach(path, ifindex, is_bare);

            first_error = first_error ?: error;
        }
    }
    freeifaddrs(devices);
    return first_error;
}

/* Loading. */

static int load_programs(struct fast_path *path, bool inherits)
{
    struct fast_holdings *holdings = &path->holdings;
    struct fast_path_bpf *programs = path->programs = fast_path_bpf__open();
    int error = 0;

    if (!programs)
        return -errno;
    struct bpf_map *const maps[FAST_MAP_COUNT] = {programs->maps.buckets, programs->maps.pairs,
                                                  programs->maps.rings, programs->maps.strips};
    const uint32_t sizes[FAST_MAP_COUNT] = {holdings->capacity, holdings->capacity,
                                            2 * RINGS_PER_PROCESS, 0};
    programs->rodata->hash_seed = holdings->seed;
    programs->rodata->bucket_count = holdings->capacity;
    programs->rodata->inject_mark = (uint32_t)(holdings->seed >> 32) | 1;
    for (size_t map = 0; map < FAST_MAP_COUNT && !error; map++) {
        uint32_t value_size = bpf_map__value_size(maps[map]);

        error = inherits ? bpf_map__reuse_fd(maps[map], holdings->maps[map])
                         : bpf_map__set_max_entries(maps[map], sizes[map]);
        if (!error && (bpf_map__max_entries(maps[map]) != sizes[map] ||
                       bpf_map__value_size(maps[map]) != value_size))
            error = -EPROTO;
    }
    error = error ?: fast_path_bpf__load(programs);
    for (size_t map = 0; map < FAST_MAP_COUNT && !error && !inherits; map++)
        if ((holdings->maps[map] = fcntl(bpf_map__fd(maps[map]), F_DUPFD_CLOEXEC, 0)) < 0)
            error = -errno;
    return error;
}

static void *map_array(const struct fast_path *path, enum fast_map map, size_t item_size)
{
    void *items = mmap(NULL, path->holdings.capacity * item_size, PROT_READ | PROT_WRITE,
                       MAP_SHARED, path->holdings.maps[map], 0);

    return items == MAP_FAILED ? NULL : items;
}

static int on_event(void *argument, void *data, size_t size)
{
    const struct event_ring *ring = argument;

    (void)size;
    ring->handle(ring->context, *(const uint32_t *)data);
    return 0;
}

static int open_rings(struct fast_path *path, unsigned count)
{
    for (unsigned worker = 0; worker < count; worker++) {
        struct event_ring *ring = &path->rings[worker];

        ring->fd = bpf_map_create(BPF_MAP_TYPE_RINGBUF, "events", 0, 0, FAST_RING_SIZE, NULL);
        if (ring->fd < 0)
            return ring->fd;
        path->ring_count++;
        if (!(ring->reader = ring_buffer__new(ring->fd, on_event, ring, NULL)))
            return -errno;
    }
    return 0;
}

/* In one batch, since each update of a map of maps waits for all programs that are running. */
static int install_rings(const struct fast_path *path)
{
    uint32_t keys[RINGS_PER_PROCESS];
    int fds[RINGS_PER_PROCESS];
    uint32_t count = (uint32_t)path->ring_count;

    for (unsigned worker = 0; worker < count; worker++) {
        keys[worker] = fast_path_ring_of(path, worker);
        fds[worker] = path->rings[worker].fd;
    }
    return bpf_map_update_batch(path->holdings.maps[FAST_MAP_RINGS], keys, fds, &count, NULL);
}

static int set_up(struct fast_path *path, bool inherits, unsigned worker_count, const char **step)
{
    *step = "load the BPF programs";
    int error = load_programs(path, inherits);
    if (error)
        return error;
    *step = "set up the BPF maps";
    path->pairs = map_array(path, FAST_MAP_PAIRS, sizeof(*path->pairs));
    path->buckets = map_array(path, FAST_MAP_BUCKETS, sizeof(*path->buckets));
    path->free_pairs = calloc(path->holdings.capacity, sizeof(*path->free_pairs));
    error =
        path->pairs && path->buckets && path->free_pairs ? open_rings(path, worker_count) : -ENOMEM;
    if (error || inherits)
        return error;
    *step = "attach to the devices";
    return fast_path_follow_devices(path);
}

int fast_path_open(struct fast_path **path, struct fast_holdings *inherited, uint32_t capacity,
                   unsigned worker_count, const char **failed_step)
{
    struct fast_path *opened = calloc(1, sizeof(*opened) + worker_count * sizeof(*opened->rings));
    bool inherits = inherited->capacity > 0;

    *failed_step = "set up the BPF maps";
    if (!opened)
        return -ENOMEM;
    ebpf_log_messages();
    pthread_mutex_init(&opened->lock, NULL);
    opened->holdings =
        inherits ? *inherited : (struct fast_holdings){{-1, -1, -1, -1}, .capacity = capacity};
    *inherited = (struct fast_holdings){0};
    if (inherits)
        opened->holdings.first_ring = opened->holdings.first_ring ? 0 : RINGS_PER_PROCESS;
    int error = inherits || getrandom(&opened->holdings.seed, sizeof(uint64_t), 0) > 0
                    ? set_up(opened, inherits, worker_count, failed_step)
                    : -errno;
    if (error)
        fast_path_close(opened);
    else
        *path = opened;
    return error;
}

static bool is_loopback_up(void)
{
    struct ifaddrs *devices;
    bool is_up = false;

    if (getifaddrs(&devices) < 0)
        return false;
    for (const struct ifaddrs *next = devices; next; next = next->ifa_next)
        is_up |= next->ifa_flags & IFF_LOOPBACK && next->ifa_flags & IFF_UP;
    freeifaddrs(devices);
    return is_up;
}

/* No device has the index 0, but only a kernel with tcx gets as far as looking for it. */
int fast_path_probe(const char **failed_step)
{
    struct fast_path path = {.holdings = {{-1, -1, -1, -1}, .capacity = 1}};

    ebpf_log_messages();
    *failed_step = "load the BPF programs";
    int error = load_programs(&path, false);
    if (!error) {
        *failed_step = "attach to the devices";
        error = attach(&path, 0, false) ?: is_loopback_up() ? 0 : -ENETDOWN;
    }
    fast_holdings_close(&path.holdings);
    fast_path_bpf__destroy(path.programs);
    return error;
}

int fast_path_take_charge(struct fast_path *path)
{
    const struct fast_holdings *holdings = &path->holdings;

    for (uint32_t number = holdings->capacity; number-- > 0;) {
        if (fast_pair_state(&path->pairs[number]) == FAST_UNUSED)
            path->free_pairs[path->free_count++] = number;
        else
            path->pairs_touched = MAX(path->pairs_touched, number + 1);
    }
    /* If that fails, the predecessor's programs serve on: they have the same layout. */
    for (size_t index = 0; index < holdings->device_count; index++)
        for (size_t direction = 0; direction < 2; direction++)
            bpf_link_update(holdings->devices[index].links[direction],
                            program_for(path, &holdings->devices[index], direction), NULL);
    /* No sooner: a successor that was given up on would overwrite those of the next one. */
    return install_rings(path);
}

const struct fast_holdings *fast_path_holdings(const struct fast_path *path)
{
    return &path->holdings;
}

void fast_path_close(struct fast_path *path)
{
    if (!path)
        return;
    for (unsigned worker = 0; worker < path->ring_count; worker++) {
        ring_buffer__free(path->rings[worker].reader);
        close(path->rings[worker].fd);
    }
    if (path->pairs)
        munmap(path->pairs, path->holdings.capacity * sizeof(*path->pairs));
    if (path->buckets)
        munmap(path->buckets, path->holdings.capacity * sizeof(*path->buckets));
    fast_holdings_close(&path->holdings);
    fast_path_bpf__destroy(path->programs);
    pthread_mutex_destroy(&path->lock);
    free(path->free_pairs);
    free(path);
}

void fast_path_close_holdings(struct fast_path *path)
{
    uint32_t capacity = path->holdings.capacity; /* of what stays mapped */

    fast_holdings_close(&path->holdings);
    path->holdings = (struct fast_holdings){{-1, -1, -1, -1}, .capacity = capacity};
}

/* Pairs. */

struct fast_pair *fast_path_pair(const struct fast_path *path, uint32_t number)
{
    return number < path->holdings.capacity ? &path->pairs[number] : NULL;
}

enum fast_state fast_pair_state(struct fast_pair *pair)
{
    enum fast_state state;

    do
        state = __atomic_load_n(&pair->word, __ATOMIC_SEQ_CST) & FAST_STATE_MASK;
    while (state == FAST_SWITCHING);
    return state;
}

bool fast_pair_change_state(struct fast_pair *pair, enum fast_state from, enum fast_state to)
{
    uint32_t word = __atomic_load_n(&pair->word, __ATOMIC_SEQ_CST);

    while ((word & FAST_STATE_MASK) == from)
        if (__atomic_compare_exchange_n(&pair->word, &word, word - from + to, false,
                                        __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))
            return true;
    return false;
}

/* The entry that has the tuple's tag, or else a free one, or NULL. Sets `tag`. */
static uint32_t *entry_for(const struct fast_path *path, const struct fast_tuple *tuple,
                           uint32_t *tag)
{
    uint64_t hash = fast_hash(tuple, path->holdings.seed);
    uint32_t *entries = path->buckets[fast_bucket_of(hash, path->holdings.capacity)].entries;
    uint32_t *free_entry = NULL;

    *tag = fast_tag_of(hash);
    for (uint32_t *entry = entries; entry < entries + FAST_BUCKET_SIZE; entry++) {
        if (*entry && (*entry & ~FAST_LEG_MASK) == *tag)
            return entry;
        free_entry = free_entry || *entry ? free_entry : entry;
    }
    return free_entry;
}

/* Whether a new connection has the tuple of the leg in that entry, whose pair still lingers. */
static bool has_yielded(const struct fast_path *path, uint32_t entry)
{
    uint32_t leg = (entry & FAST_LEG_MASK) - 1;

    return path->pairs[leg / 2].legs[leg % 2].has_yielded;
}

static bool add_leg(struct fast_path *path, uint32_t number, uint32_t side)
{
    uint32_t tag;
    uint32_t *entry = entry_for(path, &path->pairs[number].legs[side].tuple, &tag);

    if (!entry || (*entry && !has_yielded(path, *entry)))
        return false;
    __atomic_store_n(entry, tag | (2 * number + side + 1), __ATOMIC_SEQ_CST);
    return true;
}

/* Takes a retired pair out of the buckets, and starts its rest. The lock must be held. */
static void remove_legs(struct fast_path *path, uint32_t number)
{
    for (uint32_t side = 0; side < 2; side++) {
        uint32_t tag;
        uint32_t *entry = entry_for(path, &path->pairs[number].legs[side].tuple, &tag);

        if (entry && (*entry & FAST_LEG_MASK) == 2 * number + side + 1)
            __atomic_store_n(entry, 0, __ATOMIC_SEQ_CST);
    }
    path->pairs[number].ended_at = (uint32_t)clock_now() | 1;
}

uint32_t fast_path_arm(struct fast_path *path, const struct fast_pair *model)
{
    pthread_mutex_lock(&path->lock);
    uint32_t number = path->free_count > 0 ? path->free_pairs[--path->free_count] : FAST_NO_PAIR;
    if (number != FAST_NO_PAIR) {
        path->pairs_touched = MAX(path->pairs_touched, number + 1);
        path->pairs[number] = *model;
        path->pairs[number].word = FAST_RETIRED;
        if (add_leg(path, number, 0) && add_leg(path, number, 1)) {
            fast_pair_change_state(&path->pairs[number], FAST_RETIRED, FAST_ARMED);
        } else {
            remove_legs(path, number);
            number = FAST_NO_PAIR;
        }
    }
    pthread_mutex_unlock(&path->lock);
    return number;
}

void fast_path_release(struct fast_path *path, uint32_t number)
{
    pthread_mutex_lock(&path->lock);
    if (fast_pair_state(&path->pairs[number]) == FAST_RETIRED)
        remove_legs(path, number);
    else
        path->pairs[number].ended_at = (uint32_t)clock_now() | 1;
    pthread_mutex_unlock(&path->lock);
}

static void reap_pair(struct fast_path *path, uint32_t number, uint32_t now)
{
    struct fast_pair *pair = &path->pairs[number];
    int32_t age = (int32_t)(now - pair->ended_at);

    if (!pair->ended_at)
        return;
    if (age >= LINGER_MS && fast_pair_change_state(pair, FAST_LINGERING, FAST_RETIRED)) {
        remove_legs(path, number);
    } else if (age >= REST_MS && fast_pair_change_state(pair, FAST_RETIRED, FAST_UNUSED)) {
        pair->ended_at = 0;
        path->free_pairs[path->free_count++] = number;
    }
}

/* The lock is held for a few pairs at a time, so that no worker waits for a whole pass. */
void fast_path_reap(struct fast_path *path)
{
    const uint32_t batch = 256;
    uint32_t now = (uint32_t)clock_now();

    for (uint32_t number = 0, touched = 1; number < touched;) {
        pthread_mutex_lock(&path->lock);
        touched = path->pairs_touched;
        for (uint32_t end = MIN(number + batch, touched); number < end; number++)
            reap_pair(path, number, now);
        pthread_mutex_unlock(&path->lock);
    }
}

/* Packets and events. */

void fast_path_strip_options(const struct fast_path *path, int fd, uint32_t flags)
{
    bpf_map_update_elem(path->holdings.maps[FAST_MAP_STRIPS], &fd, &flags, BPF_ANY);
}

void fast_path_send(const struct fast_path *path, uint32_t number, unsigned side,
                    const void *packet, size_t length)
{
    struct {
        struct ethhdr ethernet;
        uint8_t packet[PACKET_MAX_SIZE];
    } frame = {.ethernet.h_proto =
                   htons(*(const uint8_t *)packet >> 4 == 4 ? ETH_P_IP : ETH_P_IPV6)};
    struct bpf_test_run_opts run = {
        .sz = sizeof(run), .data_in = &frame, .data_size_in = (__u32)(ETH_HLEN + length)};

    memcpy(frame.ethernet.h_source, &(uint32_t){2 * number + side}, sizeof(uint32_t));
    memcpy(frame.packet, packet, length);
    bpf_prog_test_run_opts(bpf_program__fd(path->programs->progs.inject), &run);
}

uint32_t fast_path_ring_of(const struct fast_path *path, unsigned worker)
{
    return path->holdings.first_ring + worker;
}

int fast_path_event_fd(const struct fast_path *path, unsigned worker)
{
    return path->rings[worker].fd;
}

bool fast_path_take_events(struct fast_path *path, unsigned worker,
                           void (*handle)(void *context, uint32_t number), void *context)
{
    struct event_ring *ring = &path->rings[worker];

    ring->handle = handle;
    ring->context = context;
    return ring_buffer__consume(ring->reader) < FAST_RING_SIZE / EVENT_SIZE - 1;
}

static void put_address(__u32 words[4], const struct peer *peer)
{
    size_t size = peer_ip_size(peer->kind);

    words[2] = htonl(0xffff);
    memcpy((char *)words + sizeof(struct in6_addr) - size, peer->ip, size);
}

struct fast_tuple fast_tuple_of(const struct peer *local, const struct peer *remote)
{
    struct fast_tuple tuple = {.remote_port = htons(remote->port),
                               .local_port = htons(local->port)};

    put_address(tuple.local, local);
    put_address(tuple.remote, remote);
    return tuple;
}

struct peer fast_tuple_local(const struct fast_tuple *tuple)
{
    return peer_from_ip(PEER_IPV6, tuple->local, ntohs(tuple->local_port));
}

struct peer fast_tuple_remote(const struct fast_tuple *tuple)
{
    return peer_from_ip(PEER_IPV6, tuple->remote, ntohs(tuple->remote_port));
}
