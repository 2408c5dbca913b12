/* Keys are random, and are forgotten when they are too old, so a later one opens no earlier
 * ticket. */
#include "tls/tickets.h"

#include <openssl/core_names.h>
#include <openssl/evp.h>
#include <openssl/rand.h>
#include <pthread.h>
#include <string.h>

#include "base/clock.h"

#define SEALS_MS (INT64_C(1000) * TICKET_LIFETIME_S / (TICKET_KEY_COUNT - 1))
#define OPENS_MS (TICKET_KEY_COUNT * SEALS_MS)

/* What the callback returns to OpenSSL. */
enum { KEY_ERROR = -1, KEY_NONE, KEY_CURRENT, KEY_OLD };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ticket_key all_keys[TICKET_KEY_COUNT];
static EVP_CIPHER *aes; /* fetched once, since a fetch costs as much as sealing a ticket */

void tickets_get_keys(struct ticket_key keys[TICKET_KEY_COUNT])
{
    pthread_mutex_lock(&lock);
    memcpy(keys, all_keys, sizeof(all_keys));
    pthread_mutex_unlock(&lock);
}

void tickets_set_keys(const struct ticket_key keys[TICKET_KEY_COUNT])
{
    pthread_mutex_lock(&lock);
    memcpy(all_keys, keys, sizeof(all_keys));
    pthread_mutex_unlock(&lock);
}

static bool rotate_if_due(void)
{
    struct ticket_key fresh = {.created_at = clock_now()};

    for (size_t index = 0; index < TICKET_KEY_COUNT; index++)
        if (fresh.created_at - all_keys[index].created_at >= OPENS_MS)
            explicit_bzero(&all_keys[index], sizeof(all_keys[index]));
    if (all_keys[0].created_at && fresh.created_at - all_keys[0].created_at < SEALS_MS)
        return true;
    if (RAND_priv_bytes((uint8_t *)&fresh.secret, sizeof(fresh.secret)) != 1)
        return false;
    memmove(all_keys + 1, all_keys, sizeof(all_keys) - sizeof(fresh));
    all_keys[0] = fresh;
    explicit_bzero(&fresh, sizeof(fresh));
    return true;
}

/* Copies the key of that name, or the newest if `name` is NULL. */
static int find_key(const uint8_t *name, struct ticket_key *key)
{
    int result = KEY_NONE;

    pthread_mutex_lock(&lock);
    if (!aes)
        aes = EVP_CIPHER_fetch(NULL, "AES-256-CBC", NULL);
    if (!aes || !rotate_if_due())
        result = KEY_ERROR;
    for (size_t index = 0; result == KEY_NONE && index < TICKET_KEY_COUNT; index++) {
        *key = all_keys[index];
        if (key->created_at && (!name || !memcmp(name, key->secret.name, sizeof(key->secret.name))))
            result = index == 0 ? KEY_CURRENT : KEY_OLD;
    }
    pthread_mutex_unlock(&lock);
    return result;
}

int tickets_use_key(SSL *tls, uint8_t *name, uint8_t *vector, EVP_CIPHER_CTX *cipher,
                    EVP_MAC_CTX *mac, int is_sealing)
{
    struct ticket_key key;
    char digest[] = "SHA256";
    OSSL_PARAM parameters[] = {OSSL_PARAM_construct_utf8_string(OSSL_MAC_PARAM_DIGEST, digest, 0),
                               OSSL_PARAM_construct_octet_string(OSSL_MAC_PARAM_KEY,
                                                                 key.secret.for_mac,
                                                                 sizeof(key.secret.for_mac)),
                               OSSL_PARAM_construct_end()};
    int result = find_key(is_sealing ? NULL : name, &key);

    (void)tls;
    if (result > KEY_NONE && is_sealing)
        memcpy(name, key.secret.name, sizeof(key.secret.name));
    if (result > KEY_NONE &&
        ((is_sealing && RAND_bytes(vector, EVP_CIPHER_get_iv_length(aes)) != 1) ||
         !EVP_CipherInit_ex2(cipher, aes, key.secret.for_cipher, vector, is_sealing, NULL) ||
         !EVP_MAC_CTX_set_params(mac, parameters)))
        result = KEY_ERROR;
    explicit_bzero(&key, sizeof(key));
    return result;
}
