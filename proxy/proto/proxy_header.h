/* The PROXY protocol, versions 1 and 2, as HAProxy's proxy-protocol.txt defines it. */
#pragma once

#include "net/peer.h"
#include "proto/parse.h"

#define PROXY_HEADER_MAX_SIZE (16 + UINT16_MAX)

enum { TLV_ALPN = 1, TLV_AUTHORITY = 2, TLV_CRC32C = 3, TLV_UNIQUE_ID = 5, TLV_SSL = 0x20 };
/* The value of TLV_SSL: a byte of these flags, 4 bytes that are 0 if the client is verified, and
 * TLVs of these types. */
enum { SSL_FLAG_TLS = 1, SSL_FLAG_CERTIFICATE_NOW = 2, SSL_FLAG_CERTIFICATE_EVER = 4 };
enum { TLV_SSL_VERSION = 0x21, TLV_SSL_NAME = 0x22, TLV_SSL_CIPHER = 0x23 };

/* One type-length-value extension of a version 2 header. */
struct tlv {
    uint8_t type;
    uint16_t length;
    const uint8_t *value;
};

/* A run of TLVs in their wire form. */
struct tlvs {
    const uint8_t *data;
    size_t length;
};

/* A parsed header. */
struct proxy_header {
    size_t length; /* in bytes; with PARSE_NEED_MORE, the least that it can be */
    /* Both are of kind PEER_ANY if the header names no addresses; the connection's own then
     * count. */
    struct peer client;
    struct peer server;
    struct tlvs tlvs; /* points into the input */
};

/* Parses a header of either version at the start of `data`, and verifies its checksum if it has
 * one. */
enum parse_result proxy_header_parse(const uint8_t *data, size_t length,
                                     struct proxy_header *header);

/* Takes the first TLV off the run; false if no whole one is left. */
bool tlvs_take(struct tlvs *tlvs, struct tlv *tlv);

/* Writes a whole version 1 header, and returns its length. Here and below, `buffer` has room for
 * PROXY_HEADER_MAX_SIZE bytes. */
size_t proxy_header_write_v1(uint8_t *buffer, const struct peer *client, const struct peer *server);
/* Writes a version 2 header up to its TLVs, and returns the length so far. */
size_t proxy_header_begin_v2(uint8_t *buffer, const struct peer *client, const struct peer *server);
/* Appends a TLV to a header of `length` bytes. Returns the new length, or 0 if the header would be
 * too long or `length` was 0. */
size_t proxy_header_add_tlv(uint8_t *buffer, size_t length, const struct tlv *tlv);
/* Completes a version 2 header with its length field and, if asked, a checksum. Returns as
 * proxy_header_add_tlv() does. */
size_t proxy_header_finish_v2(uint8_t *buffer, size_t length, bool adds_checksum);
