/* The keys that seal session tickets. The process has one set, so a ticket works on every worker
 * and after a reload, and a takeover passes the set on. */
#pragma once

#include <openssl/types.h>
#include <stdbool.h>
#include <stdint.h>

#define TICKET_LIFETIME_S (12 * 3600) /* from the full handshake */
#define TICKET_KEY_COUNT 3

/* One key. It seals for half a ticket's lifetime, and opens for a lifetime more. */
struct ticket_key {
    int64_t created_at; /* by clock_now(); 0 if there is no key */
    struct {
        uint8_t name[16];
        uint8_t for_cipher[32];
        uint8_t for_mac[32];
    } secret;
};

/* Copies the keys, newest first. */
void tickets_get_keys(struct ticket_key keys[TICKET_KEY_COUNT]);
/* Replaces the keys with those of another process. */
void tickets_set_keys(const struct ticket_key keys[TICKET_KEY_COUNT]);

/* For SSL_CTX_set_tlsext_ticket_key_evp_cb(). Makes a new key when one is due. */
int tickets_use_key(SSL *tls, uint8_t *name, uint8_t *vector, EVP_CIPHER_CTX *cipher,
                    EVP_MAC_CTX *mac, int is_sealing);
