"""Two sites, of which one at a time schedules. Nothing here is imported unless the setting `site` is there.

Two sites alone cannot tell a dead peer from a broken link, so the active one works under a permit that runs out.
Either of two witnesses renews it: the other site's database, while it is a replica, and the storage, while it holds no
note that the term has ended. A promotion turns both against the old site, and then either fences its database or waits
for the permit to run out.
"""
