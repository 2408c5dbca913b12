/* A backend's fault counters are shared by all workers. The worker whose session completes a run of
 * `eject_after` posts the report. */
#include "session/faults.h"

#include <errno.h>
#include <stdlib.h>

/* A message that tells the control thread of a failing backend. */
struct report {
    struct message message;
    const struct session_shared *shared;
    struct backend *backend; /* held */
    enum backend_fault fault;
};

static void on_report(struct message *message, void *receiver)
{
    struct report *report = CONTAINER_OF(message, struct report, message);

    (void)receiver;
    report->shared->on_failing(report->backend, report->fault);
    backend_release(report->backend);
    free(report);
}

static void count(struct session *session, _Atomic int64_t *counter, enum backend_fault fault)
{
    const struct session_shared *shared = session->loop->shared;
    struct backend *backend = session->slots.backend;
    struct report *report = ++*counter % backend->eject_after == 0 ? malloc(sizeof(*report)) : NULL;

    if (!report)
        return;
    *report = (struct report){{.deliver = on_report}, shared, backend_retain(backend), fault};
    mailbox_post(shared->control, &report->message);
}

void faults_note_failed_connect(struct session *session, int error)
{
    struct backend *backend = session->slots.backend;

    backend->connect_failures++;
    backend->last_connect_error = error;
    backend->connect_failed_at = session->loop->now;
    if (backend->failures_in_a_row == 0)
        backend->failing_since = session->loop->now;
    /* Where clients choose the port, one that is closed says nothing of the others. */
    if (error != -ECONNREFUSED || !address_lacks_port(&backend->address))
        count(session, &backend->failures_in_a_row, FAULT_CONNECTS_FAIL);
}

void faults_note_ending(struct session *session)
{
    enum close_reason reason = session->state.reason;

    if ((reason == CLOSE_BACKEND_RESET || reason == CLOSE_BACKEND_CLOSED) &&
        session->legs[BACKEND].state.bytes_read == 0 && session->slots.backend &&
        !address_lacks_port(&session->slots.backend->address))
        count(session, &session->slots.backend->hangups, FAULT_HANGS_UP);
}
