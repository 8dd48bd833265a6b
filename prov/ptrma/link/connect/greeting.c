/* SPDX-License-Identifier: MIT */
#include "link/connect/greeting.h"

#include <errno.h>
#include <sodium.h>

struct ptrma_proof ptrma_session_prove(const struct ptrma_session *session,
				       enum ptrma_proof_purpose purpose, const uint8_t *secret)
{
	uint8_t text[1 + sizeof(session->transcript)] = { (uint8_t)purpose };
	struct ptrma_proof proof;

	memcpy(text + 1, session->transcript, sizeof(session->transcript));
	crypto_generichash(proof.bytes, sizeof(proof.bytes), text, sizeof(text), secret,
			   PTRMA_SECRET_SIZE);
	return proof;
}

bool ptrma_session_verify(const struct ptrma_session *session, enum ptrma_proof_purpose purpose,
			  const uint8_t *secret, const struct ptrma_proof *proof)
{
	struct ptrma_proof right = ptrma_session_prove(session, purpose, secret);

	return !sodium_memcmp(&right, proof, sizeof(right));
}

struct ptrma_greeting ptrma_greeting_refusal(enum ptrma_status status)
{
	struct ptrma_greeting refusal = ptrma_greeting(PTRMA_GREETING_REFUSAL);

	if (status == PTRMA_NO_DESCRIPTOR)
		status = PTRMA_PEER_NO_DESCRIPTOR;
	else if (status == PTRMA_NO_MEMORY)
		status = PTRMA_PEER_NO_MEMORY;
	refusal.status = (uint8_t)status;
	return refusal;
}

/* Each side sends only two small messages on a new socket, so the socket is never full. */
int ptrma_greeting_send_with_data(int fd, struct ptrma_greeting greeting,
				  const struct ptrma_offer *offer, const struct ptrma_cm_data *data)
{
	char bytes[sizeof(greeting) + sizeof(*data)];
	const size_t len = data ? sizeof(bytes) : sizeof(greeting);
	ssize_t sent;

	if (offer)
		memcpy(greeting.body, offer->body, sizeof(greeting.body));
	if (data) {
		greeting.has_data = true;
		memcpy(bytes + sizeof(greeting), data, sizeof(*data));
	}
	memcpy(bytes, &greeting, sizeof(greeting));
	sent = ptrma_send_with(fd, bytes, len, offer ? offer->fds : NULL,
			       offer ? offer->fd_count : 0);
	if (sent < 0)
		return (int)sent;
	return (size_t)sent == len ? 0 : -ENOBUFS;
}

int ptrma_greeting_send(int fd, struct ptrma_greeting greeting, const struct ptrma_offer *offer)
{
	return ptrma_greeting_send_with_data(fd, greeting, offer, NULL);
}
