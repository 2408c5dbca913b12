/* Where the admin socket is, for the server and its clients alike. */
#pragma once

#include "net/address.h"

/* Creates a folder for admin_find_default() to find, if it can. Call it before the switch to
 * `user`, which may be NULL, and before the sandbox. */
void admin_make_default_folder(const char *user);
/* Finds the first default path of the admin socket whose folder is writable. False if none is. */
bool admin_find_default(union address *address);
/* Whether the address is one of the default paths. */
bool admin_is_default(const union address *address);

/* Connects to the admin socket at a path, or with "auto" at the default paths. Returns a blocking
 * socket whose calls time out, or a negative errno. */
int admin_connect(const char *path);
