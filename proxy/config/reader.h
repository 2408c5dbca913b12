/* The steps from libconfig's tree to a checked struct config. Private to config/. Each reports
 * every mistake it finds to the source, and leaves a setting that was wrong unset. */
#pragma once

#include <libconfig.h>

#include "config/config.h"
#include "config/source.h"

/* One block of a config's memory. */
struct allocation {
    struct allocation *next;
    max_align_t data[];
};

/* Fills the config by the schema. */
void config_read_settings(struct config *config, struct source *source,
                          const config_setting_t *root);
/* Checks the settings against each other, and works out those that depend on others. */
void config_cross_check(struct config *config, struct source *source, const config_setting_t *root);
