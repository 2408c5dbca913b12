#include "health/verdict.h"

enum backend_state health_verdict(enum backend_state state, bool passed, int64_t *streak,
                                  const struct check_config *config)
{
    enum backend_state indicated = passed ? BACKEND_UP : BACKEND_DOWN;

    if (state != indicated && state != BACKEND_UNCHECKED &&
        ++*streak < (passed ? config->rise : config->fall))
        return state;
    *streak = 0;
    return indicated;
}
