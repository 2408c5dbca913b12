/* Networks as the commands about clients show them. */
#pragma once

#include "net/peer.h"

#define NETWORK_TEXT_SIZE (INET6_ADDRSTRLEN + sizeof("/128"))

/* Writes the network as prefix_parse() reads it, and a single address without a length. Returns
 * `text`, or "unix" if the network is not IP. */
const char *network_format(const struct prefix *network, char text[NETWORK_TEXT_SIZE]);
