# Telling rows' groups apart, and putting the rows in order of them.


def number_labels(cnp.ndarray labels not None):
    """Return the row where each distinct label first comes, and each row's index into those.

    Objects are compared as a dict's keys are, and other labels by their bytes.
    """
    require(labels.ndim == 1, "a vector")
    if not labels.dtype.hasobject:
        return number_by_bytes(labels.view())
    cdef list objects = labels.tolist(), firsts = []
    cdef Py_ssize_t[::1] codes = np.empty(len(objects), np.intp)
    cdef dict seen = {}
    cdef Py_ssize_t i
    for i, label in enumerate(objects):
        code = seen.get(label)
        if code is None:
            code = seen[label] = len(firsts)
            firsts.append(i)
        codes[i] = code
    return np.array(firsts, np.intp), np.asarray(codes)


cdef struct Label:
    cnp.uint64_t hash
    Py_ssize_t first_row, code  # counted from one, so that an empty slot is all zeros


cdef tuple number_by_bytes(cnp.ndarray labels):
    cdef Py_ssize_t n = labels.shape[0], stride = labels.strides[0], found = 0, i
    cdef size_t size = cnp.PyArray_ITEMSIZE(labels), slots = 64, slot
    cdef const char* data = cnp.PyArray_BYTES(labels)
    cdef cnp.ndarray codes = new_vector(n, cnp.NPY_INTP), table = new_label_table(slots, None)
    cdef Py_ssize_t* code = <Py_ssize_t*>cnp.PyArray_DATA(codes)
    cdef Label* seen = <Label*>cnp.PyArray_DATA(table)
    cdef const char* label
    cdef cnp.uint64_t hashed
    for i in range(n):
        label = data + i * stride
        if size == 8 and i and not memcmp(label, label - stride, 8):  # as in sorted rows
            code[i] = code[i - 1]
            continue
        hashed = hash_bytes(label, size)
        slot = hashed & (slots - 1)
        while seen[slot].code and not (
            seen[slot].hash == hashed  # which tells labels of up to eight bytes apart
            and (size <= 8 or not memcmp(label, data + seen[slot].first_row * stride, size))
        ):
            slot = (slot + 1) & (slots - 1)
        if not seen[slot].code:
            found += 1
            seen[slot] = Label(hashed, i, found)
        code[i] = seen[slot].code - 1
        if <size_t>found > slots // 4:
            slots *= 2
            table = new_label_table(slots, table)
            seen = <Label*>cnp.PyArray_DATA(table)
    cdef Py_ssize_t[::1] firsts = np.empty(found, np.intp)
    for slot in range(slots):
        if seen[slot].code:
            firsts[seen[slot].code - 1] = seen[slot].first_row
    return np.asarray(firsts), codes


cdef cnp.ndarray new_label_table(size_t slots, cnp.ndarray old):
    """Return a hash table with linear probing, holding the labels of any ``old`` one."""
    cdef cnp.ndarray table = np.zeros((slots, sizeof(Label)), np.uint8)
    cdef Label* to = <Label*>cnp.PyArray_DATA(table)
    cdef Label label
    cdef size_t i, slot
    if old is None:
        return table
    for i in range(<size_t>old.shape[0]):
        label = (<Label*>cnp.PyArray_DATA(old))[i]
        if label.code:
            slot = label.hash & (slots - 1)
            while to[slot].code:
                slot = (slot + 1) & (slots - 1)
            to[slot] = label
    return table


cdef inline cnp.uint64_t hash_bytes(const char* data, size_t size) noexcept:
    cdef cnp.uint64_t hashed = 0, word = 0
    cdef size_t at
    cdef cnp.uint32_t half
    if size == 4:
        memcpy(&half, data, 4)
        return mix(mix(half))
    if size < 8:
        for at in range(size):
            word = word << 8 | <unsigned char>data[at]
        return mix(mix(word))
    for at in range(0, size, 8):
        memcpy(&word, data + min(at, size - 8), 8)
        hashed = mix(hashed ^ word)
    return mix(hashed)


cdef inline cnp.uint64_t mix(cnp.uint64_t word) noexcept:
    """Scramble a word, one to one. The factor is 2**64 over the golden ratio."""
    word *= 0x9E3779B97F4A7C15ULL
    return word ^ word >> 32


def sort_by_code(const Py_ssize_t[::1] codes not None, Py_ssize_t groups):
    """Return (bounds, order) for `Rows.split`, by a stable counting sort.

    Rows whose code is negative belong to no group, and are left out.
    """
    require(0 <= groups < 1e17, "a number of groups")
    cdef Py_ssize_t[::1] ends = np.zeros(groups + 2, np.intp), order
    cdef Py_ssize_t i, code
    for i in range(codes.shape[0]):
        require(codes[i] < groups, "codes in range")
        if codes[i] >= 0:
            ends[codes[i] + 2] += 1
    for i in range(groups):
        ends[i + 2] += ends[i + 1]
    order = np.empty(ends[groups + 1], np.intp)
    for i in range(codes.shape[0]):
        code = codes[i]
        if code >= 0:
            order[ends[code + 1]] = i
            ends[code + 1] += 1
    return np.asarray(ends[:groups + 1]), np.asarray(order)
