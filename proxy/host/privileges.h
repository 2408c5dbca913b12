/* Switches user and drops capabilities. Capabilities are per thread: workers keep only what
 * relaying needs, and the control thread also what a reload may need. */
#pragma once

#include "config/config.h"

/* If the config has `user`, switches to it and keeps the capabilities needed to start. On failure
 * it logs the cause and returns false. */
bool privileges_switch_user(const struct config *config, bool may_inherit_fast_path);
/* If the config has `user` or `sandbox`, drops the capabilities that only the start needed. `files`
 * are those that a reload reads: it warns of each that `user` cannot. `steers` keeps CAP_BPF. Call
 * it after binding, and before any thread starts. On failure it logs the cause and returns false.
 */
bool privileges_drop_rest(const struct config *config, const struct file_list *files, bool steers);
/* Whether the remaining capabilities allow the pools of that config. If not, it logs why. */
bool privileges_suffice(const struct config *config);

/* Whether the calling thread has CAP_NET_BIND_SERVICE. */
bool privileges_may_bind_low_ports(void);
/* Whether the verifier would load this thread's BPF programs without speculation barriers. */
bool privileges_may_skip_bpf_barriers(void);
/* Whether the calling thread may set IP_TRANSPARENT, to use addresses that are not this host's. */
bool privileges_may_use_foreign_addresses(void);
