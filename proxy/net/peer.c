/* Every IP peer is made by peer_from_ip(), which turns an IPv6-mapped address into IPv4. */
#include "net/peer.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

static const uint8_t mapped_start[12] = {[10] = 0xff, [11] = 0xff};

const char *peer_format(const struct peer *peer, char text[PEER_TEXT_SIZE])
{
    char ip[INET6_ADDRSTRLEN];
    char *end = text;

    if (peer->kind != PEER_IPV4 && peer->kind != PEER_IPV6)
        return "unix";
    if (peer->kind == PEER_IPV6)
        end = stpcpy(stpcpy(stpcpy(end, "["), inet_ntop(AF_INET6, peer->ip, ip, sizeof(ip))), "]:");
    for (int part = 0; peer->kind == PEER_IPV4 && part < 4; part++)
        end = stpcpy(text_put_number(end, peer->ip[part]), part < 3 ? "." : ":");
    *text_put_number(end, peer->port) = '\0';
    return text;
}

size_t peer_ip_size(enum peer_kind kind)
{
    return kind == PEER_IPV6 ? 16 : kind == PEER_IPV4 ? 4 : 0;
}

struct peer peer_from_ip(enum peer_kind kind, const void *ip, uint16_t port)
{
    if (kind == PEER_IPV6 && memcmp(ip, mapped_start, sizeof(mapped_start)) == 0)
        return peer_from_ip(PEER_IPV4, (const uint8_t *)ip + sizeof(mapped_start), port);
    struct peer peer = {.kind = (uint8_t)kind, .port = port};
    memcpy(peer.ip, ip, peer_ip_size(kind));
    return peer;
}

struct peer peer_from_address(const union address *address)
{
    if (address->any.sa_family == AF_INET)
        return peer_from_ip(PEER_IPV4, &address->v4.sin_addr, address_port(address));
    if (address->any.sa_family == AF_INET6)
        return peer_from_ip(PEER_IPV6, &address->v6.sin6_addr, address_port(address));
    return (struct peer){.kind = PEER_UNIX};
}

union address peer_to_address(const struct peer *peer)
{
    union address address;

    memset(&address, 0, sizeof(address));
    address.any.sa_family = peer->kind == PEER_IPV4 ? AF_INET : AF_INET6;
    memcpy(peer->kind == PEER_IPV4 ? (void *)&address.v4.sin_addr : &address.v6.sin6_addr, peer->ip,
           peer_ip_size(peer->kind));
    address_set_port(&address, peer->port);
    return address;
}

bool peer_parse(struct peer *peer, const char *text)
{
    bool is_ipv6 = strchr(text, ':');
    uint8_t ip[16];

    if (inet_pton(is_ipv6 ? AF_INET6 : AF_INET, text, ip) != 1)
        return false;
    *peer = peer_from_ip(is_ipv6 ? PEER_IPV6 : PEER_IPV4, ip, 0);
    return true;
}

bool peer_equal(const struct peer *first, const struct peer *second)
{
    return first->kind == second->kind && first->port == second->port &&
           memcmp(first->ip, second->ip, sizeof(first->ip)) == 0;
}

static uint8_t mask_of_byte(const struct prefix *prefix, size_t index)
{
    size_t bits = prefix->length > 8 * index ? prefix->length - 8 * index : 0;

    return (uint8_t)(0xff00U >> (bits < 8 ? bits : 8));
}

struct prefix prefix_around(const struct peer *peer, uint8_t length)
{
    struct prefix prefix = {.kind = peer->kind, .length = length};

    for (size_t index = 0; 8 * index < length; index++)
        prefix.ip[index] = peer->ip[index] & mask_of_byte(&prefix, index);
    return prefix;
}

bool prefix_contains(const struct prefix *prefix, const struct peer *peer)
{
    for (size_t index = 0; 8 * index < prefix->length; index++)
        if ((peer->ip[index] & mask_of_byte(prefix, index)) != prefix->ip[index])
            return false;
    return prefix->kind == PEER_ANY || prefix->kind == peer->kind;
}

const char *prefix_parse(struct prefix *prefix, const char *text)
{
    size_t address_length = strcspn(text, "/");
    const char *digits = text + address_length + 1;
    char address[INET6_ADDRSTRLEN] = "";
    struct peer peer;

    *prefix = (struct prefix){.kind = PEER_UNIX};
    if (strcmp(text, "unix") == 0)
        return NULL;
    if (address_length < sizeof(address))
        memcpy(address, text, address_length);
    if (strchr(text, '%'))
        return "leave out the zone, from the % on: a rule holds on every interface";
    if (isxdigit((unsigned char)*text) && strchr(text, '-') &&
        text_consists_of(text, DIGITS "abcdefABCDEF.:- "))
        return "a range is not a network; list the networks or addresses that make it up, as in "
               "10.0.0.0/29 and 10.0.0.8/31 for 10.0.0.0-10.0.0.9";
    if (!peer_parse(&peer, address))
        return "write an IP address, or a network as in 192.0.2.0/24 or 2001:db8::/32";
    long longest = 8 * (long)peer_ip_size(peer.kind);
    long length = longest;
    if (text[address_length]) {
        length = *digits && !digits[strspn(digits, DIGITS)] ? strtol(digits, NULL, 10) : -1;
        if (peer.kind == PEER_IPV4 && strchr(address, ':'))
            length -= 8 * (long)sizeof(mapped_start);
    }
    if (length < 0 || length > longest)
        return "after the / comes the number of bits: up to 32 for IPv4, and 128 for IPv6";

    *prefix = prefix_around(&peer, (uint8_t)length);
    if (memcmp(prefix->ip, peer.ip, sizeof(peer.ip)) != 0)
        return "that is a host inside a network; drop the / part for the host, or zero the "
               "last bits for the network";
    return NULL;
}

int prefix_compare(const struct prefix *first, const struct prefix *second)
{
    _Static_assert(sizeof(*first) == 18, "the members are in the order of comparison, unpadded");
    return memcmp(first, second, sizeof(*first));
}
