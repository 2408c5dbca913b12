/* Divides the host's CPUs, descriptors and memory among workers, pipes and sessions. */
#include "host/sizing.h"

#include "base/util.h"
#include "io/pipes.h"

/* For the standard streams, the control loop, DNS, steering and admin clients. */
#define FIXED_DESCRIPTORS (24 + ADMIN_CLIENTS)
#define ADDRESSES_PER_NAME 8 /* a guess, for the checks of what DNS will bring */
#define WORKER_DESCRIPTORS 2 /* its engine and its mailbox */

#define LARGEST_PIPE MIB
#define WANTED_PIPES 4
#define MOST_PIPES 32

#define CODE_MEMORY (5632 * KIB) /* the pages of the program's files, and the kernel's for it */
#define SMALLEST_HEAP MIB
#define WORKER_BUFFERS (1280 * KIB) /* on the heap, once they have been used */
#define WORKER_MEMORY (256 * KIB)   /* the kernel's, for its engine and its pipes */
#define LISTENING_SOCKET_MEMORY (4 * KIB)
#define MEMORY_FOR_A_WORKER (16 * MIB)
#define PREREAD_MEMORY (64 * MIB)
#define SMALLEST_PREREAD_BUDGET (256 * KIB) /* holds the largest header and ClientHello */
#define TIGHT_MEMORY (128 * MIB)

static void size_workers(struct sizing *sizing, const struct config *config,
                         const struct host *host)
{
    int64_t cpus = CPU_COUNT(&host->cpus);
    int64_t quota = (int64_t)(host->cgroup.cpus + 0.999);
    int64_t fitting =
        host->cgroup.memory > 0 ? MAX(host->cgroup.memory / MEMORY_FOR_A_WORKER, 1) : cpus;

    sizing->workers = config->workers;
    if (config->workers == CONFIG_AUTO)
        sizing->workers = MIN(quota > 0 ? MIN(cpus, quota) : cpus, fitting);
    sizing->pin_workers = config->pin_workers == CONFIG_AUTO ? sizing->workers == cpus && quota == 0
                                                             : config->pin_workers;
}

/* Pipes take at most half of the user's quota, and an eighth of the memory and the descriptors. */
static void size_pipes(struct sizing *sizing, const struct host *host)
{
    int64_t bytes = host->pipe_quota > 0 ? host->pipe_quota / 2 : INT64_MAX;

    if (host->cgroup.memory > 0)
        bytes = MIN(bytes, host->cgroup.memory / 8);
    bytes /= sizing->workers;
    sizing->pipe_size = LARGEST_PIPE;
    while (sizing->pipe_size > PIPE_SMALLEST_SIZE &&
           (sizing->pipe_size > host->largest_pipe || bytes / sizing->pipe_size < WANTED_PIPES))
        sizing->pipe_size /= 2;
    sizing->pipes_per_worker = MIN(bytes / sizing->pipe_size, MOST_PIPES);
    sizing->pipes_per_worker =
        MIN(sizing->pipes_per_worker, host->descriptors / 16 / sizing->workers);
}

static int64_t count_checks(const struct pool_config *pool)
{
    int64_t checks = 0;

    for (size_t index = 0; pool->check && index < pool->backends.count; index++)
        checks += address_parse(&(union address){0}, pool->backends.items[index].address.text)
                      ? 1
                      : ADDRESSES_PER_NAME;
    return checks;
}

/* The descriptors that are kept back from sessions. */
static int64_t count_reserved(const struct sizing *sizing, const struct config *config,
                              const struct host *host)
{
    int64_t per_worker = WORKER_DESCRIPTORS + 2 * sizing->pipes_per_worker;
    int64_t checks = 0;

    /* For each address, a listening socket and a connection that waits for a slot. */
    for (size_t index = 0; index < config->listeners.count; index++)
        per_worker += 2 * (int64_t)config->listeners.items[index].address_count;
    for (size_t index = 0; index < config->all_pools.count; index++)
        checks += count_checks(config->all_pools.items[index]);
    /* Checks seldom all run at once, and a check that finds no descriptor is only delayed. */
    return FIXED_DESCRIPTORS + (config->status_listen.text ? STATUS_CLIENTS : 0) +
           MIN(checks, host->descriptors / 4) + sizing->workers * per_worker;
}

/* Sessions get at least a quarter of the limit, since the kernel can evict the code's pages and
 * read them in again. */
int64_t sizing_memory_budget(const struct host *host, struct own_memory own)
{
    int64_t taken = CODE_MEMORY + MAX(own.heap, SMALLEST_HEAP + own.workers * WORKER_BUFFERS) +
                    own.workers * WORKER_MEMORY + own.listening_sockets * LISTENING_SOCKET_MEMORY;

    return host->memory_limit > 0 ? MAX(host->memory_limit - taken, host->memory_limit / 4)
                                  : host->memory / 2;
}

struct sizing sizing_choose(const struct config *config, const struct host *host)
{
    struct sizing sizing = {0};
    int64_t memory = host->memory_limit;

    size_workers(&sizing, config, host);
    size_pipes(&sizing, host);
    int64_t budget = sizing_memory_budget(host, (struct own_memory){.workers = sizing.workers});
    int64_t reserved = count_reserved(&sizing, config, host);
    int64_t sessions = (host->descriptors - reserved) / 2;
    if (config->max_connections != CONFIG_AUTO)
        sessions = MIN(sessions, config->max_connections);
    else if (memory > 0)
        sessions = MIN(sessions, budget / SMALLEST_SHARE);
    sizing.max_connections = MAX(sessions, 1);
    sizing.descriptors = MIN(reserved + 2 * sizing.max_connections, host->descriptors);
    int64_t preread = memory > 0 ? MIN(memory / 8, PREREAD_MEMORY) : PREREAD_MEMORY;
    sizing.preread_budget = (size_t)MAX(preread / sizing.workers, SMALLEST_PREREAD_BUDGET);
    if (memory > 0 && memory <= TIGHT_MEMORY)
        sizing.receive_buffer = 2 * SMALLEST_BUFFER;
    return sizing;
}
