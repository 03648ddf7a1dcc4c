"""Warms up, and then serves on a thread that outlives the main one. Both results should be 9."""

import threading
import time

import torch

darkest = torch.compile(lambda p: p.amin(), dynamic=True)
print(darkest(torch.full((5,), 9, dtype=torch.uint8)))


def serve():
    time.sleep(1)
    print(darkest(torch.full((200,), 9, dtype=torch.uint8)))


threading.Thread(target=serve).start()
