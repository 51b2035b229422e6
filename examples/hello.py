import os
import socket

print("Hello from a sandbox.")
print("My files:", os.listdir())
print("My network:", [name for _, name in socket.if_nameindex()])
