/* What to say of a name that is no setting where it stands. Private to config/. */
#pragma once

#include "base/text.h"
#include "config/schema.h"

/* Writes the remedy for that name in a group of that schema: our name for it, the place where it
 * belongs, a name that is spelt nearly so, or else all the settings of the group. */
void advise_on_name(const struct schema *schema, const char *name, char advice[TEXT_LINE_SIZE]);
