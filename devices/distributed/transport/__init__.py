"""What joins the ranks of checked groups, from the top down.

connections  a link to each peer, whom `rendezvous` finds; `peer_status` holds what they say of their collectives
inbox        matches the messages of all the peers with receives
link         one peer: an `outbox` of sends, and what is done with its frames
notes        what ranks tell one another outside any call
wire         frames, and how far a sender may get ahead
channel      what moves the bytes: `gloo`, or `shared`, through `regions` of memory that the `poller` reads
"""
