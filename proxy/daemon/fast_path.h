/* Turns the kernel fast path on as the config asks, and tends it on the control thread. */
#pragma once

#include "control/instance.h"

/* Loads it if a listener wants it, or if sessions of the process before need it. Call it before the
 * privileges go. With "auto" it notes why it cannot; otherwise it logs that and returns false. */
bool choose_fast_path(struct instance *instance);
/* In its place for a dry run, which touches no device. It also looks if no listener wants the fast
 * path, and then names it "allowed" or "not allowed". */
bool try_fast_path(struct instance *instance);
/* Once the takeover, if there is one, has committed, and before the workers get any session. */
void fast_path_begin(struct instance *instance);
/* After the workers have stopped. */
void fast_path_end(struct instance *instance);
/* The callback of TIMER_FAST_PATH, whose argument is the instance. */
void fast_path_tick(int fd, short events, void *argument);
/* In a process that was taken over and stays: leaves the devices and the maps to the new one. */
void fast_path_let_go(struct instance *instance);
