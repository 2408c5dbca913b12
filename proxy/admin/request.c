/* Helpers that the handlers of the commands share. */
#include "admin/request.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"

json_t *admin_error(const char *format, ...)
{
    char problem[TEXT_LINE_SIZE];
    va_list arguments;

    va_start(arguments, format);
    text_format(problem, format, arguments);
    va_end(arguments);
    return json_pack("{ss}", "error", problem);
}

int64_t admin_parse_below(const char *word, int64_t limit)
{
    int64_t number = strtoll(word, NULL, 10);

    return *word && text_consists_of(word, DIGITS) && number < limit ? number : -1;
}

int admin_find_word(const char *word, const char *const *choices)
{
    for (int index = 0; choices[index]; index++)
        if (strcmp(choices[index], word) == 0)
            return index;
    return -1;
}
