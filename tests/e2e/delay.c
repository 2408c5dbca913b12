/*
 * usage: delay DEVICE MILLISECONDS
 *
 * A path with that round trip, for kernels without netem. It makes a tun device, and hands each
 * IPv4 packet back after half of the time with its two addresses swapped, which leaves the
 * checksums right. So whoever dials the device's peer address reaches this host, from far away. It
 * prints a line once the device is there, and ends with its standard input.
 */
#include <err.h>
#include <fcntl.h>
#include <net/if.h>
#include <netinet/ip.h>
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#include <linux/if_tun.h>

#define MTU 1500
#define MOST_IN_FLIGHT 16384 /* packets; the device's own queue drops the rest */
#define BATCH 64

static struct packet {
    int64_t due;
    size_t length;
    union {
        struct iphdr header;
        char data[MTU];
    };
} packets[MOST_IN_FLIGHT];

static uint64_t taken;
static uint64_t returned;

static int64_t nanoseconds(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static void take_some(int device, int64_t due)
{
    for (int count = 0; count < BATCH && taken - returned < MOST_IN_FLIGHT; count++) {
        struct packet *packet = &packets[taken % MOST_IN_FLIGHT];
        ssize_t length = read(device, packet->data, MTU);

        if (length <= 0)
            return;
        uint32_t source = packet->header.saddr;
        packet->header.saddr = packet->header.daddr;
        packet->header.daddr = source;
        packet->length = (size_t)length;
        packet->due = due;
        taken += packet->header.version == IPVERSION;
    }
}

/* Returns how long it is until the next one is due. */
static int64_t return_some(int device, int64_t now)
{
    for (int count = 0; returned < taken; count++, returned++) {
        const struct packet *packet = &packets[returned % MOST_IN_FLIGHT];

        if (packet->due > now || count == BATCH)
            return packet->due > now ? packet->due - now : 0;
        if (write(device, packet->data, packet->length) < 0)
            warn("a packet was lost");
    }
    return INT32_MAX;
}

int main(int argc, char **argv)
{
    struct ifreq request = {.ifr_flags = IFF_TUN | IFF_NO_PI};

    if (argc != 3)
        errx(2, "usage: delay DEVICE MILLISECONDS");
    int64_t one_way = strtoll(argv[2], NULL, 10) * 1000000 / 2;
    int device = open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC);
    snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", argv[1]);
    if (device < 0 || ioctl(device, TUNSETIFF, &request) < 0)
        err(1, "/dev/net/tun");
    puts("ready");
    fflush(stdout);

    for (struct pollfd fds[2] = {{.fd = STDIN_FILENO, .events = POLLIN}}; !fds[0].revents;) {
        take_some(device, nanoseconds() + one_way);
        int64_t wait = return_some(device, nanoseconds());
        fds[1] = (struct pollfd){device, taken - returned < MOST_IN_FLIGHT ? POLLIN : 0, 0};
        ppoll(fds, 2, &(struct timespec){wait / 1000000000, wait % 1000000000}, NULL);
    }
    return 0;
}
