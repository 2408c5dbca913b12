/* Formats a network. */
#include "admin/networks.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

const char *network_format(const struct prefix *network, char text[NETWORK_TEXT_SIZE])
{
    if (peer_ip_size(network->kind) == 0)
        return "unix";
    inet_ntop(network->kind == PEER_IPV4 ? AF_INET : AF_INET6, network->ip, text, INET6_ADDRSTRLEN);
    if (network->length < 8 * peer_ip_size(network->kind))
        snprintf(text + strlen(text), sizeof("/128"), "/%u", network->length);
    return text;
}
