/* OpenSSL reads and writes through a BIO of ours, which points at the memory of the present call.
 * It takes no more than the record that it is working on, so whatever it has not been given is
 * still the caller's, and no whole record ever waits inside it. */
#include "tls/stream.h"

#include <openssl/err.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/clock.h"
#include "tls/client.h"
#include "tls/server.h"

/* Two for a record. A key update takes some 10 us, so this bounds a call at about a millisecond. */
#define READS_PER_CALL 256
#define MOST_REPLIED (16 * KIB)      /* to key updates and renegotiations, and not yet sent */
#define RESUMES_FOR_MS (3600 * 1000) /* then a backend's certificate is verified again */

/* The memory of the present call. Output goes to `wire`, or if that is NULL to `queue`. */
static _Thread_local struct exchange {
    struct tls_input input;
    int reads_left;
    bool is_starved; /* a read has been refused */
    char *wire;
    char *wire_end;
    struct bytes *queue;
} exchange;

static int read_input(BIO *bio, char *data, size_t capacity, size_t *length)
{
    struct tls_input *input = &exchange.input;

    *length = exchange.reads_left-- > 0 ? MIN(capacity, input->length) : 0;
    if (*length == 0) {
        BIO_set_retry_read(bio);
        exchange.is_starved = true;
        return false;
    }
    BIO_clear_retry_flags(bio);
    memcpy(data, input->data, *length);
    input->data += *length;
    input->length -= *length;
    return true;
}

static int write_output(BIO *bio, const char *data, size_t length, size_t *written)
{
    BIO_clear_retry_flags(bio);
    *written = length;
    if (!exchange.wire)
        return length == 0 || bytes_append(exchange.queue, data, length) == 0;
    if (length > (size_t)(exchange.wire_end - exchange.wire))
        return false;
    exchange.wire = mempcpy(exchange.wire, data, length);
    return true;
}

static long control(BIO *bio, int command, long number, void *pointer)
{
    (void)bio, (void)number, (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

static BIO *open_bio(void)
{
    static BIO_METHOD *_Atomic shared;
    BIO_METHOD *method = shared;

    if (!method && (method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "exchange"))) {
        BIO_METHOD *none = NULL;

        BIO_meth_set_read_ex(method, read_input);
        BIO_meth_set_write_ex(method, write_output);
        BIO_meth_set_ctrl(method, control);
        if (!atomic_compare_exchange_strong(&shared, &none, method))
            BIO_meth_free(method);
    }
    return shared ? BIO_new(shared) : NULL;
}

static struct tls_stream *open_stream(struct tls_context *context)
{
    struct tls_stream *stream = malloc(sizeof(*stream));
    BIO *bio = stream ? open_bio() : NULL;
    SSL *library = bio ? SSL_new(context->library) : NULL;

    if (!library || !SSL_set_app_data(library, stream)) {
        SSL_free(library);
        BIO_free(bio);
        free(stream);
        return NULL;
    }
    SSL_set_bio(library, bio, bio);
    *stream = (struct tls_stream){library, .context = tls_context_retain(context)};
    return stream;
}

void tls_stream_free(struct tls_stream *stream)
{
    if (!stream)
        return;
    SSL_free(stream->library);
    tls_context_release(stream->context);
    free(stream->protocol);
    free(stream->refused_name);
    free(stream);
}

static struct tls_stream *finish_opening(struct tls_stream *stream, bool is_ready)
{
    if (is_ready)
        return stream;
    tls_stream_free(stream);
    ERR_clear_error();
    return NULL;
}

struct tls_stream *tls_stream_accept(struct tls_context *context, const char *server_name,
                                     const char *protocol)
{
    struct tls_stream *stream = open_stream(context);

    return finish_opening(stream, stream && (!protocol || (stream->protocol = strdup(protocol))) &&
                                      server_begin(stream, server_name));
}

static void resume_if_kept(const struct tls_stream *stream)
{
    const struct kept_session *kept = kept_session_of(stream);
    SSL_SESSION *session = NULL;

    pthread_mutex_lock(&stream->context->lock);
    if (kept->session && kept->backend == stream->backend &&
        clock_now() - kept->verified_at < RESUMES_FOR_MS)
        session = SSL_SESSION_dup(kept->session);
    pthread_mutex_unlock(&stream->context->lock);
    if (session)
        SSL_set_session(stream->library, session);
    SSL_SESSION_free(session);
}

struct tls_stream *tls_stream_connect(struct tls_context *context, const char *host,
                                      uint64_t backend, const char *protocol)
{
    struct tls_stream *stream = open_stream(context);

    if (!stream)
        return finish_opening(NULL, false);
    host = context->host ?: host;
    stream->backend = XXH3_64bits_withSeed(host, strlen(host), backend);
    SSL_set_connect_state(stream->library);
    resume_if_kept(stream);
    return finish_opening(stream, tls_name_server(stream->library, context, host, protocol));
}

/* Cheaper than SSL_get_error(). SSL_want_read() alone is also true after some failures. */
static bool wants_input(const SSL *library)
{
    return exchange.is_starved && SSL_want_read(library);
}

/* OpenSSL allocates up to 170 KiB on the word of a ClientHello's header, even for a renegotiation
 * that it will refuse. Preread has made sure that the first one is whole. A later one may not leave
 * that memory waiting. */
static bool awaits_rest_of_hello(const SSL *library)
{
    return exchange.input.length == 0 && SSL_get_state(library) == TLS_ST_SR_CLNT_HELLO;
}

enum tls_result tls_stream_handshake(struct tls_stream *stream, struct tls_input *input,
                                     struct bytes *output)
{
    exchange = (struct exchange){*input, READS_PER_CALL, .queue = output};
    int result = SSL_do_handshake(stream->library);

    *input = exchange.input;
    if (result <= 0 && (!wants_input(stream->library) || awaits_rest_of_hello(stream->library)))
        return TLS_IS_BROKEN;
    if (ERR_peek_error()) /* it would make a later close_notify look like a failure */
        ERR_clear_error();
    return result > 0 ? TLS_IS_DONE : TLS_GOES_ON;
}

enum tls_result tls_stream_decrypt(struct tls_stream *stream, struct tls_input *input, char *plain,
                                   size_t *length, struct bytes *replies)
{
    SSL *library = stream->library;
    size_t capacity = input->length + TLS_GROWTH;
    size_t queued = replies->length;
    size_t taken = 0;
    int result = 1;

    exchange = (struct exchange){*input, READS_PER_CALL, .queue = replies};
    for (*length = 0; result > 0 && exchange.input.length > 0; *length += result > 0 ? taken : 0)
        result = SSL_read_ex(library, plain + *length, capacity - *length, &taken);
    *input = exchange.input;
    stream->replied = (uint32_t)(MIN(stream->replied, queued) + replies->length - queued);
    if (result > 0 || wants_input(library))
        return stream->replied > MOST_REPLIED || (result <= 0 && awaits_rest_of_hello(library))
                   ? TLS_IS_BROKEN
                   : TLS_GOES_ON;
    return SSL_get_error(library, result) == SSL_ERROR_ZERO_RETURN ? TLS_IS_DONE : TLS_IS_BROKEN;
}

ssize_t tls_stream_encrypt(struct tls_stream *stream, const char *plain, size_t length, char *wire)
{
    size_t taken;

    stream->replied = 0; /* the owner encrypts only when the peer has taken what came before */
    exchange = (struct exchange){.wire = wire, .wire_end = wire + length + TLS_GROWTH};
    if (length > 0 ? SSL_write_ex(stream->library, plain, length, &taken) > 0
                   : SSL_shutdown(stream->library) >= 0)
        return exchange.wire - wire;
    ERR_clear_error();
    return -1;
}

bool tls_stream_may_end_silently(const struct tls_stream *stream)
{
    return !stream->context->requires_close_notify && !SSL_has_pending(stream->library) &&
           strcmp(SSL_rstate_string(stream->library), "RH") == 0;
}

/* OpenSSL's words for these are of little help to an operator. */
static const char *explain_verdict(long verdict)
{
    switch (verdict) {
    case X509_V_ERR_APPLICATION_VERIFICATION:
        return "it has no name that is in allow_clients";
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT:
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY:
    case X509_V_ERR_UNABLE_TO_VERIFY_LEAF_SIGNATURE:
    case X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN:
    case X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT:
        return "unknown authority";
    case X509_V_ERR_UNABLE_TO_GET_CRL:
        return "crl_file has no list from its issuer";
    case X509_V_ERR_CRL_HAS_EXPIRED:
        return "the list in crl_file has expired";
    default:
        return X509_verify_cert_error_string(verdict);
    }
}

static enum tls_fault explain(const struct tls_stream *stream, char cause[TEXT_LINE_SIZE])
{
    const SSL *library = stream->library;
    int reason = ERR_GET_REASON(ERR_peek_error());
    long verdict = SSL_get_verify_mode(library) ? SSL_get_verify_result(library) : X509_V_OK;
    bool is_server = SSL_is_server(library);

    if (is_server && !stream->choice) {
        text_print(cause, "unknown name: cert_dir has no certificate for it");
        return TLS_FAULT_UNKNOWN_NAME;
    }
    if (is_server && verdict != X509_V_OK)
        text_print(cause, "its certificate for \"%.255s\" is not accepted: %s",
                   stream->refused_name ?: "", explain_verdict(verdict));
    else if (reason == SSL_R_PEER_DID_NOT_RETURN_A_CERTIFICATE)
        text_print(cause, "it has sent no certificate, which client_ca_file requires");
    else if (verdict != X509_V_OK)
        text_print(cause,
                   "its certificate is not accepted: %s; set the pool's tls.ca_file to its "
                   "authority, and tls.host to its name",
                   explain_verdict(verdict));
    else if (reason >= SSL_AD_REASON_OFFSET)
        text_print(cause, "it has sent the alert \"%s\"",
                   ERR_reason_error_string(ERR_peek_error()) ?: "unknown");
    else if (!reason && SSL_get_state(library) == TLS_ST_SR_CLNT_HELLO)
        text_print(cause, "it has sent only part of a second ClientHello");
    else if (stream->replied > MOST_REPLIED)
        text_print(cause, "it keeps asking for new keys, and reads no answer");
    else
        text_print(cause, "%s", reason ? tls_failure() : "it has closed, or memory has run out");
    return is_server && (verdict != X509_V_OK || reason == SSL_R_PEER_DID_NOT_RETURN_A_CERTIFICATE)
               ? TLS_FAULT_CLIENT_CERTIFICATE
               : TLS_FAULT_OTHER;
}

enum tls_fault tls_stream_explain(struct tls_stream *stream, char cause[TEXT_LINE_SIZE])
{
    enum tls_fault fault = explain(stream, cause);

    ERR_clear_error();
    return fault;
}

bool tls_stream_describe(const struct tls_stream *stream, struct bytes *facts)
{
    const SSL *library = stream->library;
    const X509 *client = SSL_get0_peer_certificate(library);
    char protocol[UINT8_MAX + 1] = "";
    char name[TLS_NAME_SIZE] = "";
    char common_name[TLS_NAME_SIZE] = "";
    const char *texts[TLS_FACT_COUNT] = {SSL_get_version(library),
                                         SSL_get_cipher_name(library),
                                         protocol,
                                         name,
                                         common_name,
                                         stream->context->rules_text,
                                         SSL_session_reused(library) ? "1" : ""};
    char joined[TLS_FACT_COUNT * TLS_NAME_SIZE];
    char *end = joined;
    const uint8_t *chosen;
    unsigned length;

    SSL_get0_alpn_selected(library, &chosen, &length);
    if (length > 0)
        *(char *)mempcpy(protocol, chosen, length) = '\0';
    if (client) {
        server_name_client(stream->context, client, name);
        name_get_common(X509_get_subject_name(client), common_name);
    }
    for (size_t fact = 0; fact < TLS_FACT_COUNT; fact++)
        end = stpcpy(end, texts[fact]) + 1;
    return bytes_append(facts, joined, (size_t)(end - joined)) == 0;
}

const char *tls_fact(const struct bytes *facts, enum tls_fact which)
{
    size_t start = 0;

    for (unsigned fact = 0; start < facts->length; fact++) {
        const char *text = bytes_front(facts) + start;

        start += strnlen(text, facts->length - start) + 1;
        if (fact == which && start <= facts->length)
            return text;
    }
    return "";
}

bool tls_stream_passes(const struct tls_stream *stream, const struct tls_context *context)
{
    X509 *client = SSL_get0_peer_certificate(stream->library);
    X509_STORE_CTX *check = client ? X509_STORE_CTX_new() : NULL;
    bool passes = check &&
                  X509_STORE_CTX_init(check, SSL_CTX_get_cert_store(context->library), client,
                                      SSL_get_peer_cert_chain(stream->library)) &&
                  X509_STORE_CTX_set_default(check, "ssl_client");

    if (passes)
        X509_VERIFY_PARAM_set_auth_level(X509_STORE_CTX_get0_param(check),
                                         SSL_CTX_get_security_level(context->library));
    passes = passes && server_verify_client(context, check);
    X509_STORE_CTX_free(check);
    ERR_clear_error();
    return passes;
}
