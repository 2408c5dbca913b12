/*
 * One SSL_CTX serves all the certificates of a context: preread has the server name before OpenSSL
 * sees the ClientHello, so each connection is given its own.
 *
 * A resumed client is not verified again. So a ticket is bound to the client rules and the server
 * name, and ends when the first certificate or revocation list behind it does.
 */
#include "tls/server.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/clock.h"
#include "base/util.h"
#include "net/address.h"
#include "tls/tickets.h"

/* Forward secrecy and AEAD only. ECDSA comes first, and then the cheapest cipher. */
#define CIPHERS_1_2                                                                                \
    "ECDHE-ECDSA-AES128-GCM-SHA256:ECDHE-ECDSA-AES256-GCM-SHA384:ECDHE-ECDSA-CHACHA20-POLY1305:"   \
    "ECDHE-RSA-AES128-GCM-SHA256:ECDHE-RSA-AES256-GCM-SHA384:ECDHE-RSA-CHACHA20-POLY1305"
#define CIPHERS_1_3 "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256"
#define LARGEST_CLIENT_CHAIN (16 * KIB)

/* A search of a certificate's names for one that is allowed. */
struct name_search {
    const struct name_map *allowed;
    char *found;
};

static int on_server_name(SSL *tls, int *alert, void *unused)
{
    const struct tls_stream *stream = SSL_get_app_data(tls);

    (void)unused;
    *alert = SSL_AD_UNRECOGNIZED_NAME;
    return stream->choice ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

/* OpenSSL takes the first kind of key that the client can use. */
static int use_certificates(SSL *tls, void *unused)
{
    const struct tls_choice *choice = ((struct tls_stream *)SSL_get_app_data(tls))->choice;
    int64_t oldest = tls_choice_is_valid(choice) ? time(NULL) : INT64_MIN;

    (void)unused;
    for (size_t kind = 0; kind < ARRAY_SIZE(choice->by_kind); kind++) {
        const struct tls_identity *identity = choice->by_kind[kind];

        if (identity && identity->expires_at >= oldest &&
            !SSL_use_cert_and_key(tls, identity->certificate, identity->key, identity->chain, true))
            return false;
    }
    return true;
}

static int choose_protocol(SSL *tls, const uint8_t **chosen, uint8_t *length,
                           const uint8_t *offered, unsigned offered_length, void *unused)
{
    const struct tls_stream *stream = SSL_get_app_data(tls);
    const struct bytes *ours = &stream->context->protocols;
    uint8_t *common;

    (void)unused;
    if (stream->protocol) {
        *chosen = (const uint8_t *)stream->protocol;
        *length = (uint8_t)strlen(stream->protocol);
        return SSL_TLSEXT_ERR_OK;
    }
    if (ours->length == 0)
        return SSL_TLSEXT_ERR_NOACK;
    if (SSL_select_next_proto(&common, length, (const uint8_t *)ours->storage, ours->length,
                              offered, offered_length) != OPENSSL_NPN_NEGOTIATED)
        return SSL_TLSEXT_ERR_ALERT_FATAL;
    *chosen = common;
    return SSL_TLSEXT_ERR_OK;
}

/* A URI has a colon and a DNS name has none, so neither can stand for the other. */
static bool is_allowed(const char *name, bool is_dns, const void *context)
{
    const struct name_search *search = context;

    memcpy(search->found, name, strlen(name) + 1);
    if (is_dns)
        host_name_normalise(search->found);
    return is_dns == !strchr(name, ':') && name_map_get(search->allowed, search->found);
}

void server_name_client(const struct tls_context *context, const X509 *certificate,
                        char name[TLS_NAME_SIZE])
{
    if (!context->allowed_names.object ||
        !certificate_find_name(certificate, is_allowed,
                               &(struct name_search){&context->allowed_names, name}))
        certificate_get_name(certificate, name);
}

bool server_verify_client(const struct tls_context *context, X509_STORE_CTX *check)
{
    char name[TLS_NAME_SIZE];

    if (X509_verify_cert(check) <= 0)
        return false;
    if (!context->allowed_names.object ||
        certificate_find_name(X509_STORE_CTX_get0_cert(check), is_allowed,
                              &(struct name_search){&context->allowed_names, name}))
        return true;
    X509_STORE_CTX_set_error(check, X509_V_ERR_APPLICATION_VERIFICATION);
    return false;
}

static int on_client_certificate(X509_STORE_CTX *check, void *context)
{
    struct tls_stream *stream =
        SSL_get_app_data(X509_STORE_CTX_get_ex_data(check, SSL_get_ex_data_X509_STORE_CTX_idx()));
    char name[TLS_NAME_SIZE];

    if (server_verify_client(context, check))
        return true;
    certificate_get_name(X509_STORE_CTX_get0_cert(check), name);
    free(stream->refused_name);
    stream->refused_name = strdup(name);
    return false;
}

/* When the ticket ends, in seconds since 1970; 0 if it does not say. */
static int64_t end_of_ticket(SSL_SESSION *session)
{
    int64_t end = 0;
    void *data;
    size_t length;

    if (SSL_SESSION_get0_ticket_appdata(session, &data, &length) && length == sizeof(end))
        memcpy(&end, data, length);
    return end;
}

/* A ticket that is given for a ticket inherits its end. */
static int on_new_ticket(SSL *tls, void *context)
{
    STACK_OF(X509) *chain = SSL_get0_verified_chain(tls);
    int64_t end = time(NULL) + TICKET_LIFETIME_S;

    if (SSL_session_reused(tls))
        return true;
    end = MIN(end, ((const struct tls_context *)context)->crls_expire_at);
    for (int index = 0; index < sk_X509_num(chain); index++)
        end = MIN(end, certificate_time(X509_get0_notAfter(sk_X509_value(chain, index))));
    return SSL_SESSION_set1_ticket_appdata(SSL_get_session(tls), &end, sizeof(end));
}

static SSL_TICKET_RETURN on_ticket(SSL *tls, SSL_SESSION *session, const uint8_t *key_name,
                                   size_t key_name_length, SSL_TICKET_STATUS status, void *context)
{
    (void)key_name, (void)key_name_length, (void)context;
    if ((status != SSL_TICKET_SUCCESS && status != SSL_TICKET_SUCCESS_RENEW) ||
        time(NULL) >= end_of_ticket(session))
        return SSL_TICKET_RETURN_IGNORE_RENEW;
    /* A client uses a TLS 1.3 ticket only once. */
    return status == SSL_TICKET_SUCCESS && SSL_version(tls) < TLS1_3_VERSION
               ? SSL_TICKET_RETURN_USE
               : SSL_TICKET_RETURN_USE_RENEW;
}

static bool digest_rules(struct tls_context *context, const struct tls_settings *settings)
{
    uint8_t parts[2][TLS_DIGEST_SIZE];
    uint8_t digest[EVP_MAX_MD_SIZE];

    memcpy(parts[0], settings->authorities->digest, TLS_DIGEST_SIZE);
    if (!EVP_Digest(settings->allowed_names, strlen(settings->allowed_names), parts[1], NULL,
                    EVP_sha256(), NULL) ||
        !EVP_Digest(parts, sizeof(parts), digest, NULL, EVP_sha256(), NULL))
        return false;
    memcpy(context->rules, digest, RULES_SIZE);
    return OPENSSL_buf2hexstr_ex(context->rules_text, sizeof(context->rules_text), NULL, digest,
                                 RULES_SIZE, '\0');
}

static bool require_certificates(struct tls_context *context, const struct tls_settings *settings)
{
    const STACK_OF(X509) *authorities = settings->authorities->certificates;
    char name[TLS_NAME_SIZE];
    bool is_done = digest_rules(context, settings);

    SSL_CTX_set_verify(context->library, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
    SSL_CTX_set_cert_verify_callback(context->library, on_client_certificate, context);
    SSL_CTX_set_max_cert_list(context->library, LARGEST_CLIENT_CHAIN);
    context->crls_expire_at = settings->authorities->crls_expire_at;
    for (int index = 0; is_done && index < sk_X509_num(authorities); index++)
        is_done = SSL_CTX_add_client_CA(context->library, sk_X509_value(authorities, index));
    for (const char *next = settings->allowed_names; is_done && *next;
         next = strchr(next, '\n') + 1) {
        snprintf(name, sizeof(name), "%.*s", (int)strcspn(next, "\n"), next);
        if (!strchr(name, ':'))
            host_name_normalise(name);
        is_done = name_map_set(&context->allowed_names, name, context);
    }
    return is_done;
}

bool server_configure(struct tls_context *context, const struct tls_settings *settings)
{
    SSL_CTX *library = context->library;

    context->crls_expire_at = NEVER;
    SSL_CTX_set_options(library, SSL_OP_CIPHER_SERVER_PREFERENCE | SSL_OP_PRIORITIZE_CHACHA);
    SSL_CTX_set_session_cache_mode(library, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_timeout(library, TICKET_LIFETIME_S);
    SSL_CTX_set_num_tickets(library, 1);
    SSL_CTX_set_tlsext_ticket_key_evp_cb(library, tickets_use_key);
    SSL_CTX_set_session_ticket_cb(library, on_new_ticket, on_ticket, context);
    SSL_CTX_set_tlsext_servername_callback(library, on_server_name);
    SSL_CTX_set_cert_cb(library, use_certificates, NULL);
    SSL_CTX_set_alpn_select_cb(library, choose_protocol, NULL);
    return SSL_CTX_set_cipher_list(library, CIPHERS_1_2) &&
           SSL_CTX_set_ciphersuites(library, CIPHERS_1_3) &&
           (!settings->authorities || require_certificates(context, settings));
}

static const struct tls_choice *choose_certificates(const struct tls_context *context,
                                                    const char *name)
{
    const struct tls_certificates *folder = context->folder;
    const struct tls_choice *choice = folder ? tls_certificates_find(folder, name) : NULL;

    if (choice || context->own)
        return choice ?: &context->own->any;
    return folder && !*name && folder->serves_one_name ? &folder->any : NULL;
}

bool server_begin(struct tls_stream *stream, const char *server_name)
{
    uint8_t scope[SSL_MAX_SID_CTX_LENGTH];
    char name[TLS_NAME_SIZE];

    snprintf(name, sizeof(name), "%s", server_name);
    host_name_normalise(name);
    stream->choice = choose_certificates(stream->context, name);
    _Static_assert(sizeof(scope) == RULES_SIZE + sizeof(XXH64_canonical_t), "both fit");
    XXH64_canonicalFromHash(mempcpy(scope, stream->context->rules, RULES_SIZE),
                            XXH3_64bits(name, strlen(name)));
    SSL_set_accept_state(stream->library);
    return SSL_set_session_id_context(stream->library, scope, sizeof(scope));
}
