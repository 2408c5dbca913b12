/* Chooses the addresses and TLVs of a session's PROXY header; proto/proxy_header.c encodes them. */
#include "session/send_proxy.h"

#include <string.h>

#include "proto/proxy_header.h"
#include "session/setup.h"
#include "session/transport.h"

_Static_assert(SCRATCH_SIZE >= PROXY_HEADER_MAX_SIZE, "a header is put together there");

static size_t add_text(uint8_t *header, size_t length, uint8_t type, const char *text)
{
    struct tlv tlv = {type, (uint16_t)strlen(text), (const uint8_t *)text};

    return tlv.length > 0 ? proxy_header_add_tlv(header, length, &tlv) : length;
}

/* A certificate without a common name, as SPIFFE's are, goes by its client name. */
static size_t add_tls(const struct session *session, uint8_t *header, size_t length)
{
    uint8_t *value = (uint8_t *)session->loop->scratch + SCRATCH_HALF;
    bool is_verified = *session_tls_fact(session, TLS_FACT_CLIENT_RULES);
    bool is_resumed = *session_tls_fact(session, TLS_FACT_RESUMED);
    const char *name = session_tls_fact(session, TLS_FACT_COMMON_NAME);
    uint8_t head[] = {SSL_FLAG_TLS, 0, 0, 0, !is_verified};

    if (is_verified)
        head[0] |= SSL_FLAG_CERTIFICATE_EVER | (is_resumed ? 0 : SSL_FLAG_CERTIFICATE_NOW);
    memcpy(value, head, sizeof(head));
    size_t size =
        add_text(value, sizeof(head), TLV_SSL_VERSION, session_tls_fact(session, TLS_FACT_VERSION));
    size = add_text(value, size, TLV_SSL_NAME,
                    *name ? name : session_tls_fact(session, TLS_FACT_CLIENT_NAME));
    size = add_text(value, size, TLV_SSL_CIPHER, session_tls_fact(session, TLS_FACT_CIPHER));
    length = add_text(header, length, TLV_ALPN, session_tls_fact(session, TLS_FACT_PROTOCOL));
    return proxy_header_add_tlv(header, length, &(struct tlv){TLV_SSL, (uint16_t)size, value});
}

/* A TLV that is passed on replaces our own of that type, but for those about a handshake that we
 * have done ourselves. */
static size_t write_v2(struct setup *setup, uint8_t *header)
{
    const char *name = setup->session->server_name ? setup->session->server_name : "";
    size_t length =
        proxy_header_begin_v2(header, session_client(setup->session), setup_server(setup));
    struct tlvs incoming = {(const uint8_t *)setup->tlvs.storage, setup->tlvs.length};
    bool adds_tls = setup->dial.pool->sends_tlvs && setup->session->legs[CLIENT].codec;
    char id[SESSION_ID_SIZE];
    struct tlv tlv;

    session_id_format(setup->session->state.id, id);
    while (tlvs_take(&incoming, &tlv)) {
        if (!setup->dial.pool->forwards_tlv[tlv.type] ||
            (adds_tls && (tlv.type == TLV_SSL || tlv.type == TLV_ALPN)))
            continue;
        length = proxy_header_add_tlv(header, length, &tlv);
        if (tlv.type == TLV_AUTHORITY)
            name = "";
        if (tlv.type == TLV_UNIQUE_ID)
            id[0] = '\0';
    }
    if (!setup->dial.pool->sends_tlvs)
        return proxy_header_finish_v2(header, length, false);
    length = add_text(header, length, TLV_AUTHORITY, name);
    length = add_text(header, length, TLV_UNIQUE_ID, id);
    if (adds_tls)
        length = add_tls(setup->session, header, length);
    return proxy_header_finish_v2(header, length, true);
}

bool send_proxy_header(struct session *session, struct bytes *queue)
{
    struct setup *setup = session->setup;
    enum send_proxy version = setup->dial.pool->send_proxy;
    uint8_t *header = (uint8_t *)session->loop->scratch;

    if (version == SEND_PROXY_OFF)
        return true;
    size_t length =
        version == SEND_PROXY_V2
            ? write_v2(setup, header)
            : proxy_header_write_v1(header, session_client(setup->session), setup_server(setup));
    session->header_shift -= (int32_t)length;
    if (length > 0 && bytes_prepend(queue, header, length) == 0)
        return true;
    session_end(session, length > 0 ? CLOSE_OUT_OF_RESOURCES : CLOSE_BAD_PROXY_HEADER);
    return false;
}
