/* GET requests to the Kubernetes API server, with the pod's service account. */
#pragma once

#include <jansson.h>

#include "base/text.h"
#include "discovery/discovery.h"

/* One request at a time, which may be started again. Set the first three members and zero the
 * rest. */
struct api_request {
    struct resolver *resolver;
    /* Called for each line of a response with status 200, and for what follows the last. It must
     * not stop the request. */
    void (*line)(struct api_request *request, const char *text, size_t length);
    /* Called from the loop, once for each start. `status` is 0 if no whole response came; then, or
     * if it is not 200, `problem` says why. */
    void (*finish)(struct api_request *request, int status, const char *problem);

    char target[TEXT_LINE_SIZE]; /* the path and the query */
    int timeout_s;
    struct watch server;    /* resolves the API server, if it goes by a name */
    size_t turn;            /* rotates among the server's addresses */
    struct event *finished; /* calls `finish` from the loop */
    struct tls_context *trust;
    struct evhttp_connection *connection;
    struct evbuffer *body;
    int status;
    int64_t retry_after_s; /* how long the last response asked to be left alone; else 0 */
    char problem[TEXT_LINE_SIZE];
};

/* Sends a GET for `target`, which fails after `timeout_s` of silence. False if out of memory;
 * `finish` is then not called. */
bool api_request_start(struct api_request *request, const char *target, int timeout_s);
/* Has a started request finish with that problem, unless it has one already. */
void api_request_fail(struct api_request *request, const char *problem);
/* Raises `retry_after_s` to the `details.retryAfterSeconds` of a Status object. */
void api_request_note_retry_after(struct api_request *request, const json_t *status);
/* Abandons the request without calling `finish`, and frees all that it holds. */
void api_request_stop(struct api_request *request);
