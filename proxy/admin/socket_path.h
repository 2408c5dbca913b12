/* Where the admin socket is, for the server and its clients alike. */
#pragma once

#include "base/address.h"

/* The default places, best first. False if there is none of that rank. */
bool admin_default_address(union address *address, unsigned rank);

/* A connected socket whose calls time out, or a negative errno. */
int admin_connect(const union address *address);
