/* Parsing is strict, and refuses the forms that the resolver would read in a surprising way. */
#include "net/address.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

#define UNIX_SCHEME "unix:"

static bool is_ipv6(const char *host)
{
    char bare[HOST_SIZE];
    struct in6_addr ignored;

    snprintf(bare, sizeof(bare), "%.*s", (int)strcspn(host, "%"), host);
    return inet_pton(AF_INET6, bare, &ignored) == 1;
}

static const char *check_host(const char *host, bool bracketed)
{
    struct in_addr ignored;

    if (bracketed)
        return is_ipv6(host) ? NULL : "the brackets must hold an IPv6 address, as in [::1]:80";
    if (strchr(host, ':'))
        return "write one host:port, with an IPv6 address in brackets, as in [::1]:80";
    if (strcmp(host, "*") == 0)
        return "for all addresses leave the host out, as in :80";
    if (!text_consists_of(host, NAME_CHARACTERS ".-"))
        return "a host name has only letters, digits, dots, dashes and underscores";
    /* The resolver would read 010.0.0.1 as octal, and 10.1 as 10.0.0.1. */
    if (*host && (text_consists_of(host, DIGITS ".") || inet_aton(host, &ignored)) &&
        inet_pton(AF_INET, host, &ignored) != 1)
        return "an IPv4 address is four numbers from 0 to 255, without leading zeros";
    return NULL;
}

static const char *parse_unix(struct endpoint *endpoint, const char *path)
{
    union address address;

    if ((path[0] != '/' && path[0] != '@') || !path[1])
        return "write unix:/absolute/path, or unix:@name for an abstract socket";
    if (!address_from_path(&address, path))
        return "the path of a socket has 107 bytes at most";
    *endpoint = (struct endpoint){.is_unix = true};
    memcpy(endpoint->host, path, strlen(path) + 1);
    return NULL;
}

/* Reads the port at `*text`, and moves past it. 0 if there is none. */
static uint16_t take_port(const char **text)
{
    size_t length = strspn(*text, DIGITS);
    unsigned long port = length > 0 ? strtoul(*text, NULL, 10) : 0;

    *text += length;
    return port <= UINT16_MAX ? (uint16_t)port : 0;
}

static const char *parse_ports(struct endpoint *endpoint, const char *text)
{
    endpoint->port = endpoint->last_port = 0;
    if (strcmp(text, "*") == 0)
        return NULL;
    endpoint->port = endpoint->last_port = take_port(&text);
    if (*text == '-') {
        text++;
        endpoint->last_port = take_port(&text);
    }
    if (*text || !endpoint->port || !endpoint->last_port)
        return "the port must be a number from 1 to 65535";
    return endpoint->port > endpoint->last_port ? "a range of ports begins with the lower one"
                                                : NULL;
}

const char *endpoint_parse(struct endpoint *endpoint, const char *text)
{
    const char *colon = strrchr(text, ':');

    if (strncmp(text, UNIX_SCHEME, strlen(UNIX_SCHEME)) == 0 &&
        !text_consists_of(text + strlen(UNIX_SCHEME), DIGITS))
        return parse_unix(endpoint, text + strlen(UNIX_SCHEME));
    if (strstr(text, "://"))
        return "write host:port, without a scheme";
    if (text[0] == '/')
        return "for a Unix socket write unix:/path";
    if (*text && text_consists_of(text, DIGITS "-"))
        return "that is only a port; write host:port, or to listen on all addresses a colon and "
               "the port, as in \":80\"";
    if (is_ipv6(text))
        return "an IPv6 address goes in brackets, before its port, as in [::1]:80 or "
               "[fe80::1%eth0]:80";
    if (!colon || !colon[1] || strchr(colon, ']'))
        return "the port is missing; write host:port";
    const char *problem = parse_ports(endpoint, colon + 1);
    if (problem)
        return problem;

    bool bracketed = text[0] == '[' && colon[-1] == ']';
    size_t length = (size_t)(colon - text) - (bracketed ? 2 : 0);
    if (length >= HOST_SIZE)
        return "a host name has 253 characters at most";
    memcpy(endpoint->host, text + bracketed, length);
    endpoint->host[length] = '\0';
    endpoint->is_unix = false;
    return check_host(endpoint->host, bracketed);
}

bool endpoint_is_single(const struct endpoint *endpoint)
{
    return endpoint->is_unix || (endpoint->port > 0 && endpoint->port == endpoint->last_port);
}

static int look_up(const struct endpoint *endpoint, int flags, struct addrinfo **found)
{
    struct addrinfo hints = {.ai_flags = flags, .ai_socktype = SOCK_STREAM};

    return getaddrinfo(endpoint->host, NULL, &hints, found);
}

static union address address_of(const struct addrinfo *found, uint16_t port)
{
    union address address;

    memset(&address, 0, sizeof(address));
    memcpy(&address, found->ai_addr, found->ai_addrlen);
    address_set_port(&address, port);
    return address;
}

bool endpoint_literal(const struct endpoint *endpoint, union address *address)
{
    struct addrinfo *found;

    if (endpoint->is_unix)
        return address_from_path(address, endpoint->host);
    /* getaddrinfo() allocates, so it is used only to read a zone. */
    if (!strchr(endpoint->host, '%')) {
        bool is_v6 = strchr(endpoint->host, ':');

        memset(address, 0, sizeof(*address));
        address->any.sa_family = is_v6 ? AF_INET6 : AF_INET;
        address_set_port(address, endpoint->port);
        return inet_pton(address->any.sa_family, endpoint->host,
                         is_v6 ? (void *)&address->v6.sin6_addr : &address->v4.sin_addr) == 1;
    }
    if (look_up(endpoint, AI_NUMERICHOST, &found) != 0)
        return false;
    *address = address_of(found, endpoint->port);
    freeaddrinfo(found);
    return true;
}

bool address_parse(union address *address, const char *text)
{
    struct endpoint endpoint;

    return !endpoint_parse(&endpoint, text) && endpoint.port == endpoint.last_port &&
           endpoint_literal(&endpoint, address);
}

const char *endpoint_resolve(const struct endpoint *endpoint, union address **addresses,
                             size_t *count)
{
    struct addrinfo *found;
    union address literal;
    size_t total = 1;

    if (endpoint_literal(endpoint, &literal)) {
        if (!(*addresses = malloc(sizeof(literal))))
            return "out of memory";
        **addresses = literal;
        *count = 1;
        return NULL;
    }
    int error = look_up(endpoint, 0, &found);
    if (error)
        return gai_strerror(error);
    for (const struct addrinfo *entry = found->ai_next; entry; entry = entry->ai_next)
        total++;
    union address *distinct = calloc(total, sizeof(*distinct));
    *count = 0;
    for (const struct addrinfo *entry = found; entry && distinct; entry = entry->ai_next) {
        size_t first = 0;

        distinct[*count] = address_of(entry, endpoint->port);
        while (!address_equal(&distinct[first], &distinct[*count]))
            first++;
        *count += first == *count;
    }
    freeaddrinfo(found);
    *addresses = distinct;
    return distinct ? NULL : "out of memory";
}

void host_name_normalise(char *name)
{
    char *next = name;

    for (; *next; next++)
        *next = (char)tolower((unsigned char)*next);
    if (next > name + 1 && next[-1] == '.')
        next[-1] = '\0';
}

void host_strip(const char *host, char *name, size_t size)
{
    bool is_bare_ipv6 = strchr(host, ':') != strrchr(host, ':') && *host != '[';
    const char *ends = *host == '[' || is_bare_ipv6 ? "]%" : ":";

    host += *host == '[';
    snprintf(name, size, "%.*s", (int)strcspn(host, ends), host);
    host_name_normalise(name);
}

bool address_from_path(union address *address, const char *path)
{
    *address = (union address){.un = {.sun_family = AF_UNIX}};
    if (strlen(path) >= sizeof(address->un.sun_path))
        return false;
    memcpy(address->un.sun_path, path, strlen(path) + 1);
    if (path[0] == '@')
        address->un.sun_path[0] = '\0';
    return true;
}

const char *address_file(const union address *address)
{
    return address->any.sa_family == AF_UNIX && address->un.sun_path[0] ? address->un.sun_path
                                                                        : NULL;
}

socklen_t address_length(const union address *address)
{
    /* An abstract name is as long as this says, so no padding may follow it. */
    if (address->any.sa_family == AF_UNIX)
        return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 +
                           strlen(address->un.sun_path + 1));
    return address->any.sa_family == AF_INET ? sizeof(address->v4) : sizeof(address->v6);
}

uint16_t address_port(const union address *address)
{
    if (address->any.sa_family == AF_UNIX)
        return 0;
    return ntohs(address->any.sa_family == AF_INET ? address->v4.sin_port : address->v6.sin6_port);
}

bool address_lacks_port(const union address *address)
{
    return address->any.sa_family != AF_UNIX && address_port(address) == 0;
}

void address_set_port(union address *address, uint16_t port)
{
    if (address->any.sa_family == AF_INET)
        address->v4.sin_port = htons(port);
    else if (address->any.sa_family == AF_INET6)
        address->v6.sin6_port = htons(port);
}

int address_compare(const union address *first, const union address *second)
{
    int order = first->any.sa_family - second->any.sa_family;

    if (order != 0)
        return order;
    if (first->any.sa_family == AF_UNIX)
        return memcmp(&first->un, &second->un, sizeof(first->un));
    if (first->any.sa_family == AF_INET)
        order = memcmp(&first->v4.sin_addr, &second->v4.sin_addr, sizeof(struct in_addr));
    else if (!(order =
                   memcmp(&first->v6.sin6_addr, &second->v6.sin6_addr, sizeof(struct in6_addr))))
        order = memcmp(&first->v6.sin6_scope_id, &second->v6.sin6_scope_id, sizeof(uint32_t));
    return order ? order : address_port(first) - address_port(second);
}

bool address_equal(const union address *first, const union address *second)
{
    return address_compare(first, second) == 0;
}

bool address_is_wildcard(const union address *address)
{
    if (address->any.sa_family == AF_INET)
        return address->v4.sin_addr.s_addr == htonl(INADDR_ANY);
    return address->any.sa_family == AF_INET6 && IN6_IS_ADDR_UNSPECIFIED(&address->v6.sin6_addr);
}

bool address_overlaps(const union address *first, const union address *second)
{
    return first->any.sa_family == second->any.sa_family &&
           (address_is_wildcard(first) || address_is_wildcard(second));
}

bool address_is_loopback(const union address *address)
{
    if (address->any.sa_family == AF_INET)
        return ntohl(address->v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    return address->any.sa_family == AF_INET6 && IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
}

const char *address_format(const union address *address, char text[ADDRESS_TEXT_SIZE])
{
    char host[ADDRESS_TEXT_SIZE - sizeof("[]:65535")] = "?";

    if (address->any.sa_family == AF_UNIX) {
        snprintf(text, ADDRESS_TEXT_SIZE, UNIX_SCHEME "%c%s",
                 address_file(address) ? address->un.sun_path[0] : '@', address->un.sun_path + 1);
        return text;
    }
    getnameinfo(&address->any, address_length(address), host, sizeof(host), NULL, 0,
                NI_NUMERICHOST);
    int length =
        snprintf(text, ADDRESS_TEXT_SIZE, address->any.sa_family == AF_INET ? "%s:%u" : "[%s]:%u",
                 host, address_port(address));
    if (address_lacks_port(address))
        text[length - 1] = '*';
    return text;
}
