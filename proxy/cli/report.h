#pragma once

#include <jansson.h>

/* Prints any reply of the admin socket for a person: a line for each member, and a table for each
 * array of objects. Rows that hold such an array themselves become the titles of its tables. */
void report_print(json_t *reply);
