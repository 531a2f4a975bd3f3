"""SMPLify-XC-Cam: one body and a camera for each frame, from a walk round somebody who holds a pose."""
