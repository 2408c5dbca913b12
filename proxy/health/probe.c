#include "health/probe.h"

#include "base/util.h"

static const struct probe_kind *const kinds[] = {&tcp_probe};

const struct probe_kind *probe_kind_at(size_t index)
{
    return index < ARRAY_SIZE(kinds) ? kinds[index] : NULL;
}
