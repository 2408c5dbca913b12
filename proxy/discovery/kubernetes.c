/* Lists a Service's EndpointSlices, and then watches them from that version on. The last good set
 * stays while the API server is away. */
#include <event2/http.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/reservation.h"
#include "discovery/api_client.h"
#include "discovery/slices.h"

#define LIST_PATIENCE_S 10
#define WATCH_S 60 /* so a connection that has died in silence is noticed by then */
#define SHORTEST_PAUSE_MS 250
#define LONGEST_PAUSE_MS 8000
#define GONE 410

struct service {
    struct watch *watch;
    struct cluster_address address;
    char host[HOST_SIZE];
    struct api_request request;
    struct event *timer;
    int64_t started;
    int64_t pause;
    json_t *slices; /* by name */
    char *version;  /* NULL until a list has come, and again when it must be listed anew */
    bool is_watching;
};

static const char *metadata(const json_t *object, const char *name)
{
    return json_string_value(json_object_get(json_object_get(object, "metadata"), name));
}

static void set_version(struct service *service, const char *version)
{
    free(service->version);
    service->version = version ? evhttp_encode_uri(version) : NULL;
}

static bool report(struct service *service)
{
    struct found_set found = {0};
    const char *problem;
    bool is_whole =
        slices_collect(service->slices, service->address.port,
                       resolver_family(service->watch->resolver), service->host, &found, &problem);

    if (is_whole) {
        service->watch->report(service->watch, found.items, found.count);
        service->watch->conclude(service->watch, problem);
    }
    free(found.items);
    return is_whole;
}

/* The rest of each endpoint would be most of the memory. */
static bool keep_slice(struct service *service, json_t *slice)
{
    json_t *kept = json_array();
    json_t *endpoint;
    size_t index;
    bool is_whole = true;

    json_array_foreach (json_object_get(slice, "endpoints"), index, endpoint)
        is_whole &=
            json_array_append_new(
                kept, json_pack("{sO* sO*}", "addresses", json_object_get(endpoint, "addresses"),
                                "conditions", json_object_get(endpoint, "conditions"))) == 0;
    return json_object_set_new(service->slices, metadata(slice, "name") ?: "",
                               json_pack("{so sO*}", "endpoints", kept, "ports",
                                         json_object_get(slice, "ports"))) == 0 &&
           is_whole;
}

/* These two return false if out of memory. */

static bool take_list(struct service *service, json_t *list)
{
    json_t *slice;
    size_t index;

    if (!metadata(list, "resourceVersion"))
        return true;
    json_object_clear(service->slices);
    json_array_foreach (json_object_get(list, "items"), index, slice)
        if (!keep_slice(service, slice))
            return false;
    set_version(service, metadata(list, "resourceVersion"));
    return report(service);
}

/* After an ERROR, such as a version that is too old, the server ends the watch. */
static bool take_event(struct service *service, json_t *event)
{
    const char *type = json_string_value(json_object_get(event, "type")) ?: "ERROR";
    json_t *slice = json_object_get(event, "object");

    if (!service->version)
        return true;
    set_version(service, strcmp(type, "ERROR") == 0 ? NULL : metadata(slice, "resourceVersion"));
    if (!service->version || strcmp(type, "BOOKMARK") == 0)
        return true;
    if (strcmp(type, "DELETED") == 0)
        json_object_del(service->slices, metadata(slice, "name") ?: "");
    else if (!keep_slice(service, slice))
        return false;
    return report(service);
}

static void on_line(struct api_request *request, const char *text, size_t length)
{
    struct service *service = CONTAINER_OF(request, struct service, request);
    json_t *value = json_loadb(text, length, JSON_ALLOW_NUL, NULL);

    if (!value && service->is_watching)
        api_request_fail(request, "the API server's event is not JSON");
    else if (!(service->is_watching ? take_event : take_list)(service, value))
        api_request_fail(request, "out of memory");
    json_decref(value);
}

/* After a failure it lists again, which also tells when the problem is over. */
static void on_finish(struct api_request *request, int status, const char *problem)
{
    struct service *service = CONTAINER_OF(request, struct service, request);
    bool has_listed = !service->is_watching && service->version;
    bool has_lasted = service->is_watching && clock_now() - service->started > LONGEST_PAUSE_MS;

    if (status != HTTP_OK)
        set_version(service, NULL);
    if (status != HTTP_OK && status != GONE)
        service->watch->conclude(service->watch, problem);
    else if (status == HTTP_OK && !service->is_watching && !has_listed)
        service->watch->conclude(service->watch, "the API server's answer is not a list");
    if (status == HTTP_OK && has_listed) {
        clock_arm(service->timer, 0);
        return;
    }
    service->pause =
        has_lasted ? 0 : CLAMP(2 * service->pause, SHORTEST_PAUSE_MS, LONGEST_PAUSE_MS);
    clock_arm(service->timer, service->pause);
}

static void on_timer(int fd, short events, void *argument)
{
    struct service *service = argument;
    char target[TEXT_LINE_SIZE];
    int length = snprintf(target, sizeof(target),
                          "/apis/discovery.k8s.io/v1/namespaces/%s/"
                          "endpointslices?labelSelector=kubernetes.io%%2Fservice-name%%3D%s",
                          service->address.space, service->address.service);

    (void)fd, (void)events;
    service->is_watching = service->version;
    service->started = clock_now();
    if (service->is_watching)
        snprintf(target + length, sizeof(target) - (size_t)length,
                 "&watch=true&allowWatchBookmarks=true&timeoutSeconds=%d&resourceVersion=%s",
                 WATCH_S, service->version);
    if (!api_request_start(&service->request, target,
                           LIST_PATIENCE_S + (service->is_watching ? WATCH_S : 0)))
        clock_arm(service->timer, LONGEST_PAUSE_MS);
}

static bool handles(const char *address)
{
    return config_cluster_address(address, &(struct cluster_address){0});
}

static bool start(struct watch *watch, const char *address)
{
    struct event_base *base = resolver_base(watch->resolver);
    struct service *service = reservation_allocate(USE_POOLS, 1, sizeof(*service));

    watch->state = service;
    if (!service)
        return false;
    *service = (struct service){.watch = watch,
                                .request = {watch->resolver, on_line, .finish = on_finish},
                                .timer = clock_new_timer(base, on_timer, service),
                                .slices = json_object()};
    config_cluster_address(address, &service->address);
    snprintf(service->host, sizeof(service->host), "%s.%s.svc", service->address.service,
             service->address.space);
    return service->timer && service->slices && clock_arm(service->timer, 0);
}

static void stop(struct watch *watch)
{
    struct service *service = watch->state;

    api_request_stop(&service->request);
    if (service->timer)
        event_free(service->timer);
    json_decref(service->slices);
    free(service->version);
    free(service);
}

const struct discovery kubernetes_discovery = {handles, start, stop, NULL};
