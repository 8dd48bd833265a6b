/* SPDX-License-Identifier: MIT */
#include "ofi/domain.h"

void ptrma_ofi_domain_adopt(struct ptrma_ofi_domain *domain)
{
	ptrma_ofi_domain_lock(domain);
	domain->children++;
	ptrma_ofi_domain_unlock(domain);
}

int ptrma_ofi_domain_release(struct ptrma_ofi_domain *domain, const size_t *bindings,
			     const char *what)
{
	bool busy;

	if (ptrma_domain_inherited(&domain->core))
		return 0;
	ptrma_ofi_domain_lock(domain);
	busy = *bindings;
	domain->children -= !busy;
	ptrma_ofi_domain_unlock(domain);
	return busy ? PTRMA_FAIL(FI_EBUSY, DOMAIN, "the %s is still bound to an open object", what)
		    : 1;
}
