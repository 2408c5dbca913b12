/* What the contexts of servers and clients share, and a client's own part. server.c has the
 * rest. */
#include "tls/context.h"

#include <openssl/err.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/util.h"
#include "tls/server.h"

/* OpenSSL spoils a session whose connection is cut, so a copy is kept. */
static int keep_session(SSL *tls, SSL_SESSION *session)
{
    const struct tls_stream *stream = SSL_get_app_data(tls);
    SSL_SESSION *spare = stream ? SSL_SESSION_dup(session) : NULL;

    if (!spare)
        return false;
    struct kept_session *kept = kept_session_of(stream);
    pthread_mutex_lock(&stream->context->lock);
    if (!SSL_session_reused(tls) || kept->backend == stream->backend) {
        struct kept_session before = *kept;

        *kept = (struct kept_session){
            stream->backend, SSL_session_reused(tls) ? before.verified_at : clock_now(), spare};
        spare = before.session;
    }
    pthread_mutex_unlock(&stream->context->lock);
    SSL_SESSION_free(spare);
    return false;
}

static bool client_configure(struct tls_context *context, const struct tls_settings *settings)
{
    SSL_CTX *library = context->library;

    if (settings->authorities)
        SSL_CTX_set_verify(library, SSL_VERIFY_PEER, NULL);
    SSL_CTX_set_session_cache_mode(library, SSL_SESS_CACHE_CLIENT | SSL_SESS_CACHE_NO_INTERNAL);
    SSL_CTX_sess_set_new_cb(library, keep_session);
    for (size_t kind = ARRAY_SIZE(settings->own->any.by_kind); settings->own && kind-- > 0;) {
        const struct tls_identity *identity = settings->own->any.by_kind[kind];

        if (identity && !SSL_CTX_use_cert_and_key(library, identity->certificate, identity->key,
                                                  identity->chain, true))
            return false;
    }
    return (context->sessions = calloc(KEPT_SESSIONS, sizeof(*context->sessions))) &&
           (!settings->host || (context->host = strdup(settings->host)));
}

static bool add_protocols(struct bytes *list, const char *names)
{
    for (size_t length; (length = strcspn(names, "\n")) > 0; names += length + 1)
        if (bytes_append(list, &(uint8_t){(uint8_t)length}, 1) < 0 ||
            bytes_append(list, names, length) < 0)
            return false;
    return true;
}

static bool configure(struct tls_context *context, const struct tls_settings *settings)
{
    SSL_CTX *library = context->library;
    int min_version = settings->min_version == TLS_VERSION_1_3 ? TLS1_3_VERSION : TLS1_2_VERSION;

    SSL_CTX_set_options(library, SSL_OP_NO_COMPRESSION | SSL_OP_NO_RENEGOTIATION);
#ifdef SSL_OP_NO_RX_CERTIFICATE_COMPRESSION /* from 3.2; the limit on a chain does not cover those \
                                             */
    SSL_CTX_set_options(library, SSL_OP_NO_RX_CERTIFICATE_COMPRESSION);
#endif
    SSL_CTX_set_mode(library, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_NO_AUTO_CHAIN);
    if (settings->authorities)
        SSL_CTX_set1_cert_store(library, settings->authorities->store);
    return (settings->min_version == TLS_VERSION_OF_LIBRARY ||
            SSL_CTX_set_min_proto_version(library, min_version)) &&
           add_protocols(&context->protocols, settings->protocols ?: "") &&
           (settings->is_server ? server_configure : client_configure)(context, settings);
}

static void destroy(struct tls_context *context)
{
    for (size_t index = 0; context->sessions && index < KEPT_SESSIONS; index++)
        SSL_SESSION_free(context->sessions[index].session);
    SSL_CTX_free(context->library);
    tls_certificates_release(context->own);
    tls_certificates_release(context->folder);
    name_map_clear(&context->allowed_names);
    bytes_clear(&context->protocols);
    free(context->sessions);
    free(context->host);
    free(context);
}

struct tls_context *tls_context_create(const struct tls_settings *settings)
{
    struct tls_context *context = malloc(sizeof(*context));

    if (!context)
        return NULL;
    *context = (struct tls_context){
        .references = 1,
        .library = SSL_CTX_new(settings->is_server ? TLS_server_method() : TLS_client_method()),
        .own = tls_certificates_retain(settings->own),
        .folder = tls_certificates_retain(settings->folder),
        .requires_close_notify = settings->requires_close_notify,
        .lock = PTHREAD_MUTEX_INITIALIZER};
    bool is_ready = context->library && configure(context, settings);
    ERR_clear_error();
    if (is_ready)
        return context;
    destroy(context);
    return NULL;
}

struct tls_context *tls_context_retain(struct tls_context *context)
{
    if (context)
        context->references++;
    return context;
}

void tls_context_release(struct tls_context *context)
{
    if (context && --context->references == 0)
        destroy(context);
}

const char *tls_context_client_rules(const struct tls_context *context)
{
    return context->rules_text;
}
