"""What is true: nodes, pods, applications, gangs, queues, the ledger and the holds."""
