"""DNS queries in, and answers out. No resolver is ever asked: an answer says only what the policy says."""

import binascii
from base64 import urlsafe_b64decode

import dns.exception
import dns.flags
import dns.message
import dns.opcode
import dns.rcode
import dns.rdata
import dns.rdataclass
import dns.rdatatype
import dns.rrset

from sandgate.contract.connector import ANSWER_SECONDS
from sandgate.egress.http.refusal import Refusal

MAX_ENCODED_BYTES = 700
MAX_LABELS = 40  # writing a name costs the square of this
_QUESTION_COUNT = slice(4, 6)
_NO_ADDRESS = dns.rdata.from_text("IN", "A", "0.0.0.0")


class Query:
    def __init__(self, encoded: bytes) -> None:
        """Raises Refusal."""
        try:
            wire = urlsafe_b64decode(encoded[:MAX_ENCODED_BYTES] + b"==")
            if wire[_QUESTION_COUNT] != b"\0\1":
                raise dns.exception.FormError
            self._message = message = dns.message.from_wire(wire, question_only=True)
            (question,) = message.question
            is_query = not message.flags & dns.flags.QR and message.opcode() == dns.opcode.QUERY
            if not is_query or len(question.name) > MAX_LABELS:
                raise dns.exception.FormError
        except dns.exception.DNSException, binascii.Error, ValueError:
            raise Refusal(400, "bad request", "expected a DNS query with one question") from None
        self._name = question.name
        self.name = question.name.to_text(omit_final_dot=True)
        self.is_reverse = question.rdtype == dns.rdatatype.PTR and self.name.lower().endswith(".arpa")
        self.wants_address = (question.rdclass, question.rdtype) == (dns.rdataclass.IN, dns.rdatatype.A)

    def answer(self, exists: bool) -> bytes:
        """An address, if there is one, is the last four bytes."""
        response = dns.message.make_response(self._message, recursion_available=True)
        if not exists:
            response.set_rcode(dns.rcode.NXDOMAIN)
        elif self.wants_address:
            response.answer.append(dns.rrset.from_rdata(self._name, ANSWER_SECONDS, _NO_ADDRESS))
        return response.to_wire()
