#include "routing/balancer.h"

static const struct balancer *const balancers[] = {&round_robin_balancer};

const struct balancer *balancer_at(size_t index)
{
    return index < ARRAY_SIZE(balancers) ? balancers[index] : NULL;
}
