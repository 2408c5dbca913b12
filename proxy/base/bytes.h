/* A queue of bytes on the heap, and reading a number from bytes. */
#pragma once

#include <endian.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* All zeroes is an empty queue, and an empty queue owns no memory. */
struct bytes {
    char *storage;
    uint32_t start; /* of the queued bytes, in `storage` */
    uint32_t length;
};

/* The first of the queued bytes, valid until the queue changes. */
static inline char *bytes_front(const struct bytes *bytes)
{
    return bytes->storage + bytes->start;
}

/* The big-endian number in the four bytes at `data`, which need not be aligned. */
static inline uint32_t be32_at(const void *data)
{
    uint32_t number;

    memcpy(&number, data, sizeof(number));
    return be32toh(number);
}

/* Adds `length` uninitialised bytes at the back and returns them, or NULL if out of memory. */
char *bytes_extend(struct bytes *bytes, size_t length);

/* Copies bytes, at least one, to the back. Returns 0, or -ENOMEM with the queue unchanged. */
int bytes_append(struct bytes *bytes, const void *data, size_t length);
/* Copies bytes, at least one, to the front. Returns as bytes_append() does. */
int bytes_prepend(struct bytes *bytes, const void *data, size_t length);

/* Removes `length` bytes from the front; the queue must hold that many. */
void bytes_consume(struct bytes *bytes, size_t length);
/* Empties the queue, and frees its memory. */
void bytes_clear(struct bytes *bytes);
