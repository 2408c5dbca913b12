#pragma once

#include "worker/session.h"

/* Connects a session to a backend of the pool that its intake has chosen. Nothing is sent until
 * that has worked, so a retry never repeats or loses payload. */
void dial_start(struct session *session);
