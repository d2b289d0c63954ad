// The answers of the admin API.

/**
 * @typedef {object} Proxy
 * @property {string} id
 * @property {string} [name] The short name to show.
 * @property {string} [kind]
 * @property {string} [service]
 * @property {string} [node]
 * @property {string} [envoy]
 * @property {string} [peer] The address that it connects from.
 * @property {string} [replica]
 * @property {{namespace: string, job: string, group: string, allocation: string}} [nomad]
 * @property {string} state
 * @property {string} [reason]
 * @property {Record<string, {state: string, message?: string}>} [types]
 * @property {boolean} wrong
 */

/** @typedef {{code: string, subject: string, cause: string, fix: string, for?: string[], count?: number}} Problem */
/** @typedef {{name: string, result: string, text: string, fix?: string}} Step */
/** @typedef {{id: string, node: string, datacenter: string, healthy: boolean, reason?: string}} Gateway */

/**
 * @typedef {object} Peering
 * @property {string} name
 * @property {string} state
 * @property {boolean} trusted
 * @property {string} [reason]
 * @property {number} imports
 * @property {number} [exports] Missing while the server's token hides them.
 */

/**
 * @typedef {object} Replica
 * @property {string} name
 * @property {string} address
 * @property {boolean} [self]
 * @property {string} [error] Why it did not answer.
 * @property {string} [unready]
 * @property {string} [consul]
 * @property {number} proxies
 */

/**
 * @typedef {object} Status
 * @property {string} [unready]
 * @property {string} [consul] Why the server's copy of Consul's state may be out of date.
 * @property {Proxy[]} proxies
 * @property {Problem[]} problems
 * @property {Gateway[]} [gateways]
 * @property {Peering[]} [peerings]
 * @property {Replica[]} [replicas]
 * @property {Step[]} [notes]
 */

/**
 * @typedef {object} Service
 * @property {string} name
 * @property {string} [peer]
 * @property {string} [datacenter]
 * @property {string} [kind] Set for a gateway, which has no instances to count.
 * @property {number} healthy
 * @property {number} total
 * @property {number} [proxies]
 * @property {number} [wrong]
 * @property {number} [problems]
 */

/**
 * @typedef {object} Call
 * @property {string} source
 * @property {string} destination
 * @property {string} state
 * @property {boolean} [conditional] Only some requests pass.
 * @property {boolean} [unseen] It depends on something that the server cannot see.
 * @property {string} [reason]
 */

/** @typedef {{services: Service[], calls: Call[]}} CallMap */
/** @typedef {{source: string, destination: string, peer?: string, result: string, steps: Step[]}} Explanation */

/**
 * @typedef {object} Instance
 * @property {string} id
 * @property {string} name
 * @property {string} node
 * @property {string} address
 * @property {string} [kind]
 * @property {boolean} healthy
 * @property {string} [reason]
 */

/** @typedef {{source: string, destination: string, action: string, permissions?: string[]}} Intention */

/**
 * @typedef {object} ServiceDetail
 * @property {string} name
 * @property {string} [peer]
 * @property {string} [datacenter]
 * @property {string} [kind]
 * @property {string} protocol
 * @property {string} [virtual_ip]
 * @property {string[]} entries The kinds of its config entries.
 * @property {Instance[]} instances
 * @property {Proxy[]} proxies
 * @property {Intention[]} intentions
 * @property {boolean} default_allow
 * @property {Problem[]} problems
 */

/**
 * @typedef {object} Upstream
 * @property {string} service
 * @property {string} [peer]
 * @property {string} [datacenter]
 * @property {string} dial
 * @property {string} [host]
 * @property {string} [path]
 * @property {string} protocol
 */

/** @typedef {{name: string, endpoints: {address: string, healthy: boolean}[]}} Cluster */

/**
 * @typedef {object} ProxyDetail
 * @property {Proxy[]} proxies A row for each client with that ID. The rest describes the first.
 * @property {Problem[]} problems
 * @property {{name: string, address: string, protocol?: string}[]} listeners
 * @property {Upstream[]} upstreams
 * @property {Cluster[]} [clusters] Missing for a proxy that this fleet does not serve.
 * @property {string} [certificate_expires]
 * @property {Step[]} [notes]
 */

/**
 * @typedef {object} Edit
 * @property {string} kind
 * @property {string} name
 * @property {string} [file]
 * @property {number} [line]
 * @property {string} effect
 * @property {string} [refusal]
 * @property {string[]} [notes]
 */

/**
 * @typedef {object} CallChange
 * @property {string} source
 * @property {string} destination
 * @property {string} change
 * @property {string} [request] Set when it concerns only some requests.
 * @property {string} reason
 * @property {boolean} mapped
 */

/** @typedef {{target: string, percent: number}} Share */
/** @typedef {{service: string, request?: string, callers: string[], before: Share[], after: Share[]}} Shift */
/** @typedef {{type: string, name: string, change: string, diff?: number}} ResourceChange */
/** @typedef {Proxy & {changes: ResourceChange[], drains?: string[]}} ProxyChange */

/**
 * @typedef {object} Plan
 * @property {string} result
 * @property {string} summary
 * @property {Edit[]} edits
 * @property {CallChange[]} calls
 * @property {Shift[]} shifts
 * @property {Problem[]} new_problems
 * @property {Problem[]} solved_problems
 * @property {ProxyChange[]} proxies
 * @property {string[]} [diffs] A ResourceChange's diff is an index into these.
 * @property {Step[]} [notes]
 */

export {};
