/* Socket addresses, IP and Unix: as users write them (an endpoint), and as the kernel takes
 * them. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/un.h>

#define ADDRESS_TEXT_SIZE 120
#define HOST_SIZE 254
#define FIRST_UNPRIVILEGED_PORT 1024

/* An address as a user writes it. The host is a name, an IP address, or empty for "all"; for a Unix
 * socket it is the path, or @ and an abstract name. */
struct endpoint {
    char host[HOST_SIZE];
    uint16_t port;      /* the first of a range; 0 for *, which stands for the client's */
    uint16_t last_port; /* the same, unless it is a range */
    bool is_unix;
};

/* A socket address of any family that millrace uses. */
union address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
    struct sockaddr_un un;
};

/* Parses host:port, host:first-last, host:* or unix:path. Returns NULL, or what is wrong with the
 * text and how to write it. */
const char *endpoint_parse(struct endpoint *endpoint, const char *text);
/* Whether it is a Unix socket or has one port, as opposed to a range or *. */
bool endpoint_is_single(const struct endpoint *endpoint);
/* Gives the first address of an endpoint that needs no resolver; false for any other. */
bool endpoint_literal(const struct endpoint *endpoint, union address *address);
/* Does endpoint_parse() and then endpoint_literal(). False if either fails, and for a range. */
bool address_parse(union address *address, const char *text);
/* Blocks on the system's resolver. Returns NULL and at least one address, each once, in an array
 * for the caller to free; or why it failed. */
const char *endpoint_resolve(const struct endpoint *endpoint, union address **addresses,
                             size_t *count);

/* Changes a host name to lower case, and removes a final dot. */
void host_name_normalise(char *name);

/* Copies a host as a certificate has it: normalised, and without a port, brackets or a zone. */
void host_strip(const char *host, char *name, size_t size);

/* Makes a Unix address from a path, or from @ and an abstract name. False if that is too long. */
bool address_from_path(union address *address, const char *path);
/* The file of a Unix socket; NULL for an abstract one, and for any other address. */
const char *address_file(const union address *address);
/* The length to give to bind() or connect(). */
socklen_t address_length(const union address *address);
/* The port, in host order; 0 for a Unix socket. */
uint16_t address_port(const union address *address);
/* Whether it is an IP address whose port is written as *: each session supplies its own. */
bool address_lacks_port(const union address *address);
/* Sets the port, given in host order. No effect on a Unix socket's address. */
void address_set_port(union address *address, uint16_t port);
/* Compares as strcmp() does, in an order that is the same on every host. */
int address_compare(const union address *first, const union address *second);
/* Whether family, host and port are all the same. */
bool address_equal(const union address *first, const union address *second);
/* Whether the host is 0.0.0.0 or ::. */
bool address_is_wildcard(const union address *address);
/* Whether one address is the wildcard of the other's family. Ports are not compared. */
bool address_overlaps(const union address *first, const union address *second);
/* Whether the host is in 127.0.0.0/8, or is ::1. */
bool address_is_loopback(const union address *address);
/* Writes the address as endpoint_parse() reads it. Returns `text`. */
const char *address_format(const union address *address, char text[ADDRESS_TEXT_SIZE]);
