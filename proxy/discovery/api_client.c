/* One connection for each request, on libevent's HTTP client. */
#include "discovery/api_client.h"

#include <arpa/inet.h>
#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent_ssl.h>
#include <event2/http.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "tls/client.h"

#define ACCOUNT "/var/run/secrets/kubernetes.io/serviceaccount/"
#define HOST_VARIABLE "KUBERNETES_SERVICE_HOST"
#define PORT_VARIABLE "KUBERNETES_SERVICE_PORT"
#define LONGEST_TOKEN (16 * KIB)
#define LONGEST_LINE ((size_t)64 * MIB)
#define LONGEST_HEAD (64 * KIB)
#define LONGEST_RETRY_AFTER_S 300 /* so that one wrong header cannot end discovery */

/* libevent must not be freed from within its own callbacks. */
static void on_finished(int fd, short events, void *argument)
{
    struct api_request *request = argument;

    (void)fd, (void)events;
    api_request_stop(request);
    request->finish(request, request->status, request->problem);
}

void api_request_fail(struct api_request *request, const char *problem)
{
    if (!*request->problem)
        text_print(request->problem, "%s", problem);
    request->status = 0;
    event_active(request->finished, EV_TIMEOUT, 0);
}

static void on_data(struct evhttp_request *response, void *argument)
{
    struct api_request *request = argument;
    size_t length;

    if (*request->problem)
        return;
    struct evbuffer *input = evhttp_request_get_input_buffer(response);
    bool ends_a_line = evbuffer_search(input, "\n", 1, NULL).pos >= 0;
    evbuffer_add_buffer(request->body, input);
    for (char *line; ends_a_line && !*request->problem &&
                     evhttp_request_get_response_code(response) == HTTP_OK &&
                     (line = evbuffer_readln(request->body, &length, EVBUFFER_EOL_LF));
         free(line))
        request->line(request, line, length);
    if (evbuffer_get_length(request->body) > LONGEST_LINE)
        api_request_fail(request, "the API server's answer is larger than 64 MiB");
}

static void explain_silence(struct api_request *request)
{
    struct bufferevent *stream = evhttp_connection_get_bufferevent(request->connection);
    const char *rejection = tls_verify_error(bufferevent_openssl_get_ssl(stream));

    text_print(request->problem, "%s%s",
               rejection ? "the API server's certificate is not accepted: "
                         : "the API server does not answer",
               rejection ? rejection : "");
}

static void wait_at_least(struct api_request *request, int64_t seconds)
{
    request->retry_after_s = CLAMP(seconds, request->retry_after_s, LONGEST_RETRY_AFTER_S);
}

void api_request_note_retry_after(struct api_request *request, const json_t *status)
{
    wait_at_least(request, json_integer_value(json_object_get(json_object_get(status, "details"),
                                                              "retryAfterSeconds")));
}

/* The API server gives seconds. A gateway before it may give a date (RFC 9110, 10.2.3). */
static void note_retry_after_header(struct api_request *request, struct evhttp_request *response)
{
    const char *value =
        evhttp_find_header(evhttp_request_get_input_headers(response), "Retry-After") ?: "";
    struct tm date = {0};

    if (text_consists_of(value, DIGITS))
        wait_at_least(request, strtoll(value, NULL, 10));
    else if (strptime(value, "%a, %d %b %Y %T GMT", &date))
        wait_at_least(request, timegm(&date) - time(NULL));
}

static void on_response(struct evhttp_request *response, void *argument)
{
    struct api_request *request = argument;
    size_t length = evbuffer_get_length(request->body);
    const char *rest = (const char *)evbuffer_pullup(request->body, -1);

    event_active(request->finished, EV_TIMEOUT, 0);
    if (*request->problem)
        return;
    request->status = response ? evhttp_request_get_response_code(response) : 0;
    if (request->status == 0) {
        explain_silence(request);
    } else if (request->status != HTTP_OK) {
        json_t *refusal = json_loadb(rest, length, 0, NULL);

        text_print(request->problem, "the API server answers %d: %s", request->status,
                   json_string_value(json_object_get(refusal, "message")) ?: "");
        note_retry_after_header(request, response);
        api_request_note_retry_after(request, refusal);
        json_decref(refusal);
    } else if (length > 0) {
        request->line(request, rest, length);
    }
}

/* The kubelet replaces the token from time to time, so it is read for every request. */
static bool add_token(struct api_request *request, struct evkeyvalq *headers)
{
    char value[LONGEST_TOKEN] = "Bearer ";
    FILE *file = fopen(ACCOUNT "token", "re");
    bool is_read = file && fgets(value + strlen(value), (int)(sizeof(value) - strlen(value)), file);

    if (!is_read)
        text_print(request->problem, "cannot read " ACCOUNT "token: %s",
                   file ? "it is empty" : strerror(errno));
    if (file)
        fclose(file);
    value[strcspn(value, "\r\n")] = '\0';
    return is_read && evhttp_add_header(headers, "Authorization", value) == 0;
}

static uint16_t server_port(void)
{
    return (uint16_t)strtoul(getenv(PORT_VARIABLE) ?: "", NULL, 10);
}

static bool open_connection(struct api_request *request, const char *ip)
{
    struct event_base *base = resolver_base(request->resolver);
    struct tls_context *trust = request->trust ?: tls_context_trusting(ACCOUNT "ca.crt");
    char host[HOST_SIZE + 1];

    request->trust = trust;
    /* Neither a certificate nor SNI has a name's final dot. */
    snprintf(host, sizeof(host), "%s", getenv(HOST_VARIABLE) ?: "");
    host_name_normalise(host);
    struct ssl_st *tls = trust ? tls_open(trust, -1, host) : NULL;
    struct bufferevent *stream =
        tls ? bufferevent_openssl_socket_new(base, -1, tls, BUFFEREVENT_SSL_CONNECTING,
                                             BEV_OPT_CLOSE_ON_FREE | BEV_OPT_DEFER_CALLBACKS)
            : NULL;

    if (!trust)
        text_print(request->problem,
                   "cannot load " ACCOUNT "ca.crt; mount the service account's token");
    if (stream)
        request->connection =
            evhttp_connection_base_bufferevent_new(base, NULL, stream, ip, server_port());
    return request->connection;
}

static bool send_request(struct api_request *request, const char *ip)
{
    struct evhttp_request *get =
        open_connection(request, ip) ? evhttp_request_new(on_response, request) : NULL;

    if (!get)
        return false;
    struct evkeyvalq *headers = evhttp_request_get_output_headers(get);
    if (!add_token(request, headers)) {
        evhttp_request_free(get);
        return false;
    }
    evhttp_add_header(headers, "Host", "kubernetes.default.svc");
    evhttp_add_header(headers, "Accept", "application/json");
    evhttp_add_header(headers, "User-Agent", "millrace/" MILLRACE_VERSION);
    evhttp_request_set_chunked_cb(get, on_data);
    evhttp_connection_set_timeout(request->connection, request->timeout_s);
    evhttp_connection_set_max_headers_size(request->connection, LONGEST_HEAD);
    return evhttp_make_request(request->connection, get, EVHTTP_REQ_GET, request->target) == 0;
}

static void send_to(struct api_request *request, const char *ip)
{
    if (!send_request(request, ip))
        api_request_fail(request, "cannot make a request: out of descriptors or memory");
}

static void on_server_found(struct watch *watch, struct found *found, size_t count)
{
    struct api_request *request = CONTAINER_OF(watch, struct api_request, server);
    char ip[INET6_ADDRSTRLEN];

    if (count == 0 || request->connection || *request->problem)
        return;
    struct peer peer = peer_from_address(&found[request->turn++ % count].address);
    send_to(request,
            inet_ntop(peer.kind == PEER_IPV4 ? AF_INET : AF_INET6, peer.ip, ip, sizeof(ip)));
}

static void on_look_up_over(struct watch *watch, const char *problem)
{
    struct api_request *request = CONTAINER_OF(watch, struct api_request, server);
    char text[TEXT_LINE_SIZE];

    if (request->connection)
        return;
    text_print(text, "cannot resolve the API server's name: %s", problem ?: "it has no address");
    api_request_fail(request, text);
}

/* Resolves the server's name with a watch, since libevent would block on it. */
static void find_server(struct api_request *request)
{
    const char *host = getenv(HOST_VARIABLE);

    request->server =
        (struct watch){request->resolver, on_server_found, .conclude = on_look_up_over};
    if (!host || !server_port())
        api_request_fail(request, "this is not a pod: " HOST_VARIABLE " and _PORT are not set");
    else if (peer_parse(&(struct peer){0}, host))
        send_to(request, host);
    else if (!name_watch_start(&request->server, host, server_port()))
        api_request_fail(request, "out of memory");
}

bool api_request_start(struct api_request *request, const char *target, int timeout_s)
{
    text_print(request->target, "%s", target);
    request->timeout_s = timeout_s;
    request->status = 0;
    request->retry_after_s = 0;
    *request->problem = '\0';
    request->finished = evtimer_new(resolver_base(request->resolver), on_finished, request);
    request->body = evbuffer_new();
    if (!request->finished || !request->body) {
        api_request_stop(request);
        return false;
    }
    find_server(request);
    return true;
}

void api_request_stop(struct api_request *request)
{
    watch_stop(&request->server);
    if (request->connection)
        evhttp_connection_free(request->connection);
    if (request->finished)
        event_free(request->finished);
    if (request->body)
        evbuffer_free(request->body);
    tls_context_release(request->trust);
    request->connection = NULL;
    request->finished = NULL;
    request->body = NULL;
    request->trust = NULL;
}
