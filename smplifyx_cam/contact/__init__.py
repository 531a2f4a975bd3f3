"""Self-contact and interpenetration, on any loaded body."""

from smplifyx_cam.contact.mesh import ContactWeights, contact_gaps_m, contact_term, contacts_of, penetration_m
from smplifyx_cam.contact.places import Contacts
from smplifyx_cam.contact.surface import meshes_of

__all__ = [
    "ContactWeights",
    "Contacts",
    "contact_gaps_m",
    "contact_term",
    "contacts_of",
    "meshes_of",
    "penetration_m",
]
