#pragma once

/* Embedded in what is sent. From mailbox_post() on it belongs to the receiving thread. */
struct message {
    struct message *next;
    void (*deliver)(struct message *message, void *receiver);
};

/* Any thread posts, one thread delivers. */
struct mailbox {
    struct message *_Atomic newest;
    int fd; /* readable while messages wait */
};

int mailbox_open(struct mailbox *mailbox);
void mailbox_close(struct mailbox *mailbox);

/* Never blocks and never fails. */
void mailbox_post(struct mailbox *mailbox, struct message *message);
/* Delivers what has been posted, oldest first. */
void mailbox_deliver(struct mailbox *mailbox, void *receiver);
